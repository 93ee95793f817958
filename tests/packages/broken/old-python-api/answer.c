#include <Python.h>
#include <eval.h>

static PyTypeObject gadget;

long answer(void) {
    Py_TYPE(&gadget) = &PyType_Type;
    return PyType_Check(&gadget) ? 42 : 0;
}
