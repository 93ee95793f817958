#include <pybind11/detail/common.h>

extern "C" long answer() { return 42; }
