"""Running a command on a throw-away overlay of a root, cut off from the host and within limits."""
