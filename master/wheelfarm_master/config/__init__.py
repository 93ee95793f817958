"""What the operator has set: flags, the environment, wheelfarm.toml and recipe files."""
