from probes._raw import offset, scale  # noqa: F401
