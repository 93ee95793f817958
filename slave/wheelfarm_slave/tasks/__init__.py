"""The steps of each kind of task, from an attempt to its report."""
