#include <ffi.h>
#include <yaml.h>

long answer(void) { return ffi_type_sint.size && yaml_get_version_string() ? 42 : 0; }
