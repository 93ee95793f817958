"""Changing a wheel after its build: relinking, bundling and retagging."""
