"""Jobs and their attempts, from request to result."""
