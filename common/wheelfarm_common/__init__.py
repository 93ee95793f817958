"""What master and slave both mean by a word. Internal: the public contract is in docs/reference/."""

__version__ = "1.0.0"
