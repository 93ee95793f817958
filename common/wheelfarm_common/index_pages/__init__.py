"""Reading a simple index's pages, for master and slave alike."""
