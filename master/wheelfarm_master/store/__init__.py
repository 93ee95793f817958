"""Wheels and logs on disk, and the publishing of a wheel."""
