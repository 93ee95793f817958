"""Publishing and withdrawing wheels, the one renderer of their pages, and the static export."""
