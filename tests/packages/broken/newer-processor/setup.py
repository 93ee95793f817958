from setuptools import Extension, setup

flags = ["-march=armv8-a+crc+simd", "-mfpu=neon-fp-armv8"]
setup(ext_modules=[Extension("broken", ["module.c", "answer.c"], extra_compile_args=flags)])
