cdef void callback():
    print(42)

cdef extern from "stdlib.h":
    int atexit(void (*function)())

atexit(callback)
