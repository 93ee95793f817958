"""The web process: the index over HTTP, in front of the pages for people."""
