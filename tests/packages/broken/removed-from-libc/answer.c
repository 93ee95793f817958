#include <stropts.h>
#include <sys/sysctl.h>
#include <xlocale.h>

long answer(void) { return 42; }
