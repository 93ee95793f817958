/* Linux never had STREAMS, so this header was included for ioctl. */
#include <sys/ioctl.h>
