"""The real cosign, from Debian 13's archive, unpacked into the shared cache."""

import fcntl
import subprocess
import tempfile
from pathlib import Path

from tests.support.other_postgres import unpack_package
from tests.support.slots import shared_cache

NO_AUTHORITIES = '{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'


def cosign():
    """It needs nothing but a C library, and Debian 12's will do."""
    program = shared_cache() / "tests" / "cosign"
    program.parent.mkdir(parents=True, exist_ok=True)
    with (program.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            with tempfile.TemporaryDirectory(dir=program.parent) as folder:
                unpack_package("cosign", "trixie", Path(folder, "root"))
                Path(folder, "root/usr/bin/cosign").rename(program)
    return program


def is_verified(wheel, bundle, key):
    """cosign's verdict on three files, in a namespace that has no network."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trusted.json").write_text(NO_AUTHORITIES)
        command = ["unshare", "--map-root-user", "--net", cosign(), "verify-blob-attestation", wheel]
        command += ["--key", key, "--bundle", bundle, "--type", "slsaprovenance1", "--insecure-ignore-tlog"]
        command += ["--new-bundle-format", "--trusted-root", Path(folder, "trusted.json")]
        return subprocess.run(command, env={"HOME": folder, "PATH": "/usr/bin"}).returncode == 0
