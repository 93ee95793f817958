"""Counting downloads, and turning them into demand."""
