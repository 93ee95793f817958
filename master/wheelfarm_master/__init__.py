"""The master, its index and the operator's commands. Internal."""
