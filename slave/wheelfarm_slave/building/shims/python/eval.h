/* Python.h declares all that this header did. A project may have one of its own by the name. */
#if __has_include_next(<eval.h>)
#include_next <eval.h>
#endif
