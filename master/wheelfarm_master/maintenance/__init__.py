"""Keeping the store, the database and the export in step, and the disk from filling."""
