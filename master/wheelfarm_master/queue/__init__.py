"""Jobs, attempts, claims and results. No network."""
