#include <Python.h>

/* It works only as a top-level module, which is how its package loads it. */
static int start(PyObject *module) {
    if (strcmp(PyModule_GetName(module), "_inner") == 0) return 0;
    PyErr_SetString(PyExc_ImportError, "wrong name");
    return -1;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, start}, {0}};
static struct PyModuleDef inner = {PyModuleDef_HEAD_INIT, .m_name = "_inner", .m_slots = slots};

PyMODINIT_FUNC PyInit__inner(void) { return PyModuleDef_Init(&inner); }
