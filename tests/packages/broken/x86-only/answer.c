#include <emmintrin.h>

long answer(void) { return _mm_cvtsi128_si32(_mm_set1_epi32(42)); }
