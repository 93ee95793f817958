#include <libxml/xmlversion.h>

long answer(void) { return LIBXML_VERSION ? 42 : 0; }
