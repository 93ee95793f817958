#include <Python.h>

PyMODINIT_FUNC PyInit_broken() {
    auto definition = new PyModuleDef{PyModuleDef_HEAD_INIT, "broken"};
    return PyModule_Create(definition);
}
