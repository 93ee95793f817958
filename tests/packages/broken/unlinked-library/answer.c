const char *yaml_get_version_string(void);

long answer(void) { return yaml_get_version_string() ? 42 : 0; }
