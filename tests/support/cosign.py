"""The real cosign, from Debian 13's archive, unpacked into the shared cache."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.debian_programs import unpacked

NO_AUTHORITIES = '{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'


def cosign():
    """It needs nothing but a C library, and Debian 12's will do."""
    return unpacked("cosign", "trixie") / "usr/bin/cosign"


def is_verified(wheel, bundle, key):
    """cosign's verdict on three files, in a namespace that has no network."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trusted.json").write_text(NO_AUTHORITIES)
        command = ["unshare", "--map-root-user", "--net", cosign(), "verify-blob-attestation", wheel]
        command += ["--key", key, "--bundle", bundle, "--type", "slsaprovenance1", "--insecure-ignore-tlog"]
        command += ["--new-bundle-format", "--trusted-root", Path(folder, "trusted.json")]
        return subprocess.run(command, env={"HOME": folder, "PATH": "/usr/bin"}).returncode == 0
