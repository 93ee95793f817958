raise OSError("broken only works on Windows")
