"""What Debian knows: its lists of files, the relations between its packages, and its names for libraries."""
