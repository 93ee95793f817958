#include <yaml.h>

#ifndef YAML_FROM_THE_FUTURE
#error libyaml >= 99 is required
#endif
