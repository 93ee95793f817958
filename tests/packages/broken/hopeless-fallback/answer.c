long answer(void) { return forty_two; }
