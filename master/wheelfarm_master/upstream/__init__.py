"""Following the upstream index: reading its pages, recording its releases and queueing their jobs."""
