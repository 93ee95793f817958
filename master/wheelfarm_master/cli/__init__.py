"""The `wheelfarm` command."""
