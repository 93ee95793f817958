#include <sys/types.h>

long answer(void) { return minor(42); }
