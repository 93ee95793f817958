#undef _FILE_OFFSET_BITS
#define _TIME_BITS 64
#include <time.h>

long answer(void) { return 42; }
