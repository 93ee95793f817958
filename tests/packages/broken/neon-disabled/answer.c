#include <arm_neon.h>

long answer(void) { return vget_lane_s32(vdup_n_s32(42), 0); }
