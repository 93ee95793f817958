"""Blobs and logs by key. Only this package knows where they are kept."""
