"""Blobs and logs, by key."""
