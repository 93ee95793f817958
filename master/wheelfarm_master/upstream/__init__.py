"""HTTP to a simple index, and reading its pages. No SQL."""
