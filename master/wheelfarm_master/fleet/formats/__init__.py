"""The kinds of file that `-r` takes, one module each."""
