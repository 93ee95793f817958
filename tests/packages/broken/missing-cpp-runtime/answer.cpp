long *kept = new long(42);

extern "C" long answer() { return *kept; }
