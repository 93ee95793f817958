"""Comparing the store, the logs, the queue and the export with the database."""
