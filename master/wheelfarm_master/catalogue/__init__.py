"""Projects, releases and their sources: recording, following and choosing."""
