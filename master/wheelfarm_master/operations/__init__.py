"""What an operator asks for: poll, watch, build, import, check and prune."""
