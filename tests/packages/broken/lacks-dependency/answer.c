#include <Python.h>

long answer(void) { return PyImport_ImportModule("companion") ? 42 : 0; }
