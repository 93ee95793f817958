# It stands for a makefile whose steps race, and loses the race every time.
all:
	test "$(filter -j2,$(MAKEFLAGS))" = ""
