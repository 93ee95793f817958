"""What is in the wheels that devices install, and which advisories apply to that."""
