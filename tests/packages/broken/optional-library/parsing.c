#include <yaml.h>

long answer(void) { return yaml_get_version_string() ? 42 : 0; }
