/* Python 3.11 made this header private, and still exports this function. */
#if __has_include_next(<pystrhex.h>)
#include_next <pystrhex.h>
#else
#include <Python.h>
#ifdef __cplusplus
extern "C"
#endif
PyAPI_FUNC(PyObject *) _Py_strhex(const char *, const Py_ssize_t);
#endif
