#include <raqm.h>

/* libraqm has this function since 0.9. */
long answer(void) {
    void (*clear)(raqm_t *) = raqm_clear_contents;
    return clear && raqm_version_atleast(0, 9, 0) ? 42 : 0;
}
