#include <Python.h>

long answer(void);

static struct PyModuleDef broken = {PyModuleDef_HEAD_INIT, .m_name = "broken"};

PyMODINIT_FUNC PyInit_broken(void) { return answer() == 42 ? PyModule_Create(&broken) : NULL; }
