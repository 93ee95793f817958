/* Stands before Python's own header, and gives back names that newer versions dropped or changed.
   Each one here has an exact equivalent, so that the extension means what it meant. */
#include_next <Python.h>

#ifndef WHEELFARM_OLDER_PYTHON
#define WHEELFARM_OLDER_PYTHON

/* Before 3.11, these could be assigned to. */
#undef Py_TYPE
#undef Py_SIZE
#define Py_TYPE(object) (((PyObject *)(object))->ob_type)
#define Py_SIZE(object) (((PyVarObject *)(object))->ob_size)
#if PY_VERSION_HEX < 0x030C0000
#undef Py_REFCNT
#define Py_REFCNT(object) (((PyObject *)(object))->ob_refcnt)
#endif

/* The slot that took its place is read only in a type that asks for vectorcall. */
#define tp_print tp_vectorcall_offset

#ifndef _PyObject_GC_TRACK
#define _PyObject_GC_TRACK(object) PyObject_GC_Track(object)
#define _PyObject_GC_UNTRACK(object) PyObject_GC_UnTrack(object)
#endif

#if PY_VERSION_HEX >= 0x030B0000
#define _PyFloat_Pack4(number, bytes, little) PyFloat_Pack4(number, (char *)(bytes), little)
#define _PyFloat_Pack8(number, bytes, little) PyFloat_Pack8(number, (char *)(bytes), little)
#define _PyFloat_Unpack4(bytes, little) PyFloat_Unpack4((const char *)(bytes), little)
#define _PyFloat_Unpack8(bytes, little) PyFloat_Unpack8((const char *)(bytes), little)
#endif

#if PY_VERSION_HEX >= 0x030C0000
#define PyUnicode_GET_SIZE(text) PyUnicode_GetLength((PyObject *)(text))
#define PyUnicode_GetSize PyUnicode_GetLength
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define PyEval_CallObject PyObject_CallObject
#define PyEval_CallFunction PyObject_CallFunction
#define PyEval_CallMethod PyObject_CallMethod
#define PyEval_ThreadsInitialized() 1
#define _PyLong_AsByteArray(number, bytes, size, little, is_signed, ...) \
    _PyLong_AsByteArray(number, bytes, size, little, is_signed, 1)

/* The stable ABI keeps these, and only their declarations are gone. */
#ifdef __cplusplus
extern "C" {
#endif
PyAPI_FUNC(PyObject *) PyEval_CallObjectWithKeywords(PyObject *, PyObject *, PyObject *);
PyAPI_FUNC(int) PyObject_AsCharBuffer(PyObject *, const char **, Py_ssize_t *);
PyAPI_FUNC(int) PyObject_AsReadBuffer(PyObject *, const void **, Py_ssize_t *);
PyAPI_FUNC(int) PyObject_AsWriteBuffer(PyObject *, void **, Py_ssize_t *);
PyAPI_FUNC(int) PyObject_CheckReadBuffer(PyObject *);
#ifdef __cplusplus
}
#endif
#endif

#endif
