extern "C" long answer() {
    long value = 42;
    void *anything = &value;
    long *pointer = anything;
    return *pointer;
}
