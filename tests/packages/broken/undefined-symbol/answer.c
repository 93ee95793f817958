long nowhere(void);

long answer(void) { return nowhere(); }
