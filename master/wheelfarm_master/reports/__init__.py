"""What the farm can tell about itself: read-only queries and typed values, for the CLI and the web."""
