long answer(void) { return *(volatile long *)0; }
