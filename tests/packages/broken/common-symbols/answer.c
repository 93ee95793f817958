int shared;

long answer(void) { return 42 + shared; }
