/* Portable code includes this header everywhere, and calls sysctl only on BSD and macOS. */
