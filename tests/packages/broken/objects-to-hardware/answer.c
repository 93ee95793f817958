#include <Python.h>

long answer(void) {
    PyErr_SetString(PyExc_RuntimeError, "This is not a Raspberry Pi");
    return 0;
}
