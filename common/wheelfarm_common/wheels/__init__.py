"""What can be learned about a wheel, or changed in it, without running any of its code."""
