"""Where a target's Debian packages come from, and the apt configuration that reaches them."""

import base64
import binascii
import re
import tempfile
from pathlib import Path

from wheelfarm_common.errors import TargetError
from wheelfarm_common.targets import Target
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.programs import complaint, run_program

# Of the host's settings, only how it reaches an archive. Its hooks and pins have no business here.
_HOST_SETTING = re.compile(r"Acquire::(https?::|Check-Valid-Until|Check-Date|Force)", re.IGNORECASE)
_SETTINGS = """
Dir::Etc::main "/dev/null";
Dir::Etc::parts "/dev/null";
Dir::Cache::pkgcache "";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "2";
Debug::NoLocking "true";
"""


def archive_key(target: Target) -> str:
    """Stands for all that decides a target's packages. Targets that agree on it share their roots."""
    return cache_key(target.suite, target.machine.debian, target.mirror, target.keyring, target.components)


def write_apt_state(target: Target, state: Path, *, with_updates: bool = True) -> None:
    """Lay out a private apt folder, with no package lists yet."""
    for name in (
        "etc/apt/trusted.gpg.d",
        "etc/apt/preferences.d",
        "var/lib/apt/lists/partial",
        "var/cache/apt",
    ):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    keyring = _keyring(target)
    suffix = "asc" if keyring.lstrip().startswith(b"-----BEGIN") else "gpg"
    (state / f"etc/apt/trusted.gpg.d/archive.{suffix}").write_bytes(keyring)
    host_settings = [
        line for line in run_program(["apt-config", "dump"]).stdout.splitlines() if _HOST_SETTING.match(line)
    ]
    architecture = target.machine.debian
    settings = f'{_SETTINGS}APT::Architecture "{architecture}";\nAPT::Architectures "{architecture}";\n'
    sources = _sources(target) if with_updates else _sources(target).partition("\n")[0]
    for name, text in (("apt.conf", settings + "\n".join(host_settings)), ("sources.list", sources)):
        # A mirror's or a proxy's URL may hold a password.
        (state / "etc/apt" / name).touch(mode=0o600)
        (state / "etc/apt" / name).write_text(text + "\n")


def _keyring(target: Target) -> bytes:
    if target.keyring is not None:
        try:
            return base64.b64decode(target.keyring)
        except binascii.Error:
            raise TargetError(
                f"The keyring of {target.name} is damaged", "Check the target's settings."
            ) from None
    if not machine.DEBIAN_KEYRING.is_file():
        raise machine.missing_keyring()
    return machine.DEBIAN_KEYRING.read_bytes()


def _sources(target: Target) -> str:
    if target.mirror is not None:
        return f"deb {target.mirror.replace(' ', '%20')} {target.suite} {' '.join(target.components)}"
    # mmdebstrap knows Debian's archives, those for updates and security too. It installs nothing here.
    with tempfile.TemporaryDirectory() as folder:
        result = run_program(
            [
                *("mmdebstrap", "--mode=chrootless", "--variant=extract", "--skip=update", "--quiet"),
                f"--architectures={target.machine.debian}",
                f"--components={','.join(target.components)}",
                '--setup-hook=cp "$1"/etc/apt/sources.list "$1"/..',
                *(target.suite, Path(folder, "root")),
            ]
        )
        if result.returncode:
            raise TargetError(
                f"mmdebstrap knows no archive for {target.suite}: {complaint(result, Path(folder))}",
                "Give the target a mirror and a keyring.",
            )
        return re.sub(r"\[[^]]*\] ", "", Path(folder, "sources.list").read_text())
