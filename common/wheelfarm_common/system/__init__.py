"""The machine that a process runs on: its files, its size and systemd."""
