#include <pybind11/pytypes.h>

extern "C" long answer() { return 42; }
