"""From a manifest to jobs, and from their results to a folder that installs offline."""
