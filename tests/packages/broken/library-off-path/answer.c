/* A table in one of glibc's character set converters, which have a folder of their own. */
extern const unsigned short __jis0208_to_ucs[];

long answer(void) { return __jis0208_to_ucs[0] ? 42 : 0; }
