#include <yaml.h>

long answer(void) { return YAML_IMAGINARY_ANSWER; }
