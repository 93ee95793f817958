#include <Python.h>

long answer(void) { return PyInt_AsLong(PyLong_FromLong(42)); }
