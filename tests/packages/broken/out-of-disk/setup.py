import os
from pathlib import Path

with Path("/var/tmp/table").open("wb") as file:
    os.posix_fallocate(file.fileno(), 0, 300 * 2**20)
