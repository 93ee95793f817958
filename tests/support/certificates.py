"""A local authority and a certificate for the farm, made with the manual's own commands."""

import re
import subprocess
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/how-to/private-farm.md"


def shell_block(containing):
    return next(
        block
        for block in re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        if containing in block
    )


def make_certificates(folder):
    """Writes authority.crt, authority.key, farm.crt and farm.key, for farm.example and 127.0.0.1."""
    folder.mkdir(parents=True, exist_ok=True)
    script = shell_block("openssl req").replace("192.0.2.10", "127.0.0.1")
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, capture_output=True)
    return {
        "WHEELFARM_TLS_CERTIFICATE": str(folder / "farm.crt"),
        "WHEELFARM_TLS_KEY": str(folder / "farm.key"),
    }
