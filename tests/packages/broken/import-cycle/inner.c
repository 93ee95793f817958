#include <Python.h>

/* It can be imported only through gadget.outer, since each of the two imports the other. */
static int start(PyObject *module) {
    return PyImport_ImportModule("gadget.outer") ? PyModule_AddIntConstant(module, "ready", 1) : -1;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, start}, {0}};
static struct PyModuleDef inner = {PyModuleDef_HEAD_INIT, .m_name = "_inner", .m_slots = slots};

PyMODINIT_FUNC PyInit__inner(void) { return PyModuleDef_Init(&inner); }
