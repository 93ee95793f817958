_Atomic struct wide { char bytes[32]; } counter;

int main(void) { counter = (struct wide){{1}}; }
