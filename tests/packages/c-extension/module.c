#include <Python.h>

long answer(void);

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "c_extension"};

PyMODINIT_FUNC PyInit_c_extension(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "ANSWER", answer()) < 0) {
        Py_CLEAR(module);
    }
    return module;
}
