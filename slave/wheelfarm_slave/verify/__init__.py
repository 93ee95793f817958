"""Proving that a wheel loads on a device that has no compiler and no headers."""
