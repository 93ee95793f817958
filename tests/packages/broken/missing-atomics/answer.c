static _Atomic struct { long parts[4]; } shared;

long answer(void) {
    __auto_type copy = shared;
    shared = copy;
    return 42;
}
