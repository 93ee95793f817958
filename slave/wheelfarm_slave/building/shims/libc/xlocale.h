/* glibc moved what this header declared. */
#include <locale.h>
