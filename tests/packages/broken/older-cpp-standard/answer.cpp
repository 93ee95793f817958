extern "C" long answer() throw(int) { return 42; }
