#include <cstddef>

extern "C" long answer() { return std::numeric_limits<int>::is_signed ? 42 : 0; }
