"""The file systems that builds run in, made from Debian packages and kept in a shared cache."""
