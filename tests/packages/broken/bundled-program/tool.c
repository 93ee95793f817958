#include <yaml.h>

int main(void) { return !yaml_get_version_string(); }
