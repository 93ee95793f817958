#include <Python.h>

PyObject *text(void) { return Py_BuildValue("y#", "ab", 2); }

long answer(void) { return 42; }
