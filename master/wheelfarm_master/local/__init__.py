"""A whole farm on this machine: the master in a thread, and slaves as its child processes."""
