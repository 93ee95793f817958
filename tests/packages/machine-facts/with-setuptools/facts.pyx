cdef const char *text = FACTS
print(text)
