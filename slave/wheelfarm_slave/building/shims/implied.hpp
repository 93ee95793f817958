// What other headers of older C++ libraries included by the way.
#ifdef __cplusplus
#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <stdint.h>
#include <string>
#if __cplusplus >= 201103L
#include <cstdint>
#endif
#endif
