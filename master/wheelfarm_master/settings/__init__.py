"""What the operator has set: flags, the environment and wheelfarm.toml."""
