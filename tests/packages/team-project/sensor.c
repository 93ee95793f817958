#include <Python.h>
#include <yaml.h>

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sensor"};

PyMODINIT_FUNC PyInit_sensor(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module)
        PyModule_AddStringConstant(module, "YAML_VERSION", yaml_get_version_string());
    return module;
}
