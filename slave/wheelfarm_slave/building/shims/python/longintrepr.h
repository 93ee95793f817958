/* Python.h declares all that this header did. A project may have one of its own by the name. */
#if __has_include_next(<longintrepr.h>)
#include_next <longintrepr.h>
#endif
