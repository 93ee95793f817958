"""The long-lived process: its link to the master, its attempts, and the workers that build them."""
