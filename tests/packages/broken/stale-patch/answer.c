long answer(void) { return 0; }
