"""Requirements files, project files and lock files, and resolving what they ask for."""
