#include <stdlib.h>

long answer(void) { exit(1); }
