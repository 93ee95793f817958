"""The master process, its periodic tasks, and local slaves."""
