#include <dlfcn.h>

/* The import asks for this library, and goes on without it. */
long answer(void) {
    dlopen("libyaml-0.so.2", RTLD_NOW);
    return 42;
}

void *compress(void) { return dlopen("liblzo2.so.2", RTLD_NOW); }

/* This one was not there during the build, and no import asks for it. */
void *play(void) { return dlopen("libasound.so.2", RTLD_NOW); }
