#include <Python.h>
#include <stdlib.h>

/* On ARM a plain char has no sign. */
static PyObject *offset(PyObject *self, PyObject *raw) {
    char degrees = (char)PyLong_AsLong(raw);
    return PyLong_FromLong(degrees);
}

/* On a 32-bit machine this ends the interpreter. */
static PyObject *scale(PyObject *self, PyObject *unused) {
    if (sizeof(long) < 8) abort();
    return PyLong_FromLong(1000);
}

static PyMethodDef functions[] = {{"offset", offset, METH_O}, {"scale", scale, METH_NOARGS}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_raw", .m_methods = functions};
PyMODINIT_FUNC PyInit__raw(void) { return PyModule_Create(&module); }
