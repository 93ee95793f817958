from setuptools import Extension, setup

# Debian's start-up files and libgcc are ARMv7 code, so they stay out.
flags = ["-marm", "-march=armv6+fp"]
linking = [*flags, "-nostdlib"]
setup(
    ext_modules=[
        Extension("broken", ["module.c", "answer.c"], extra_compile_args=flags, extra_link_args=linking)
    ]
)
