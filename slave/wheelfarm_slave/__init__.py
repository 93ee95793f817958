"""The slave: takes jobs from a master, and builds them in a sandbox. Internal."""
