# Given as a toolchain file, which is the one way to set a variable of CMake from the environment.
set(FETCHCONTENT_TRY_FIND_PACKAGE_MODE ALWAYS)
