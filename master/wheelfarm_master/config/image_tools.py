"""skopeo, which fetches an image, and umoci, which unpacks it. Neither needs a container engine or root."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_master.config.image_systems import UnfitImageError

# In the order in which the farm chooses from an image for several.
_PLATFORMS = {
    "armv7l": ("arm", "v7"),
    "aarch64": ("arm64", ""),
    "x86_64": ("amd64", ""),
    "armv6l": ("arm", "v6"),
}
_ON_LOOPBACK = re.compile(r"docker://(localhost|127(\.\d+){3})(:\d+)?/")
_TAG_OR_DIGEST = re.compile(r"(:[\w.-]+)?(@sha256:\w+)?$")


@frozen
class Manifest:
    digest: str
    architectures: tuple[str, ...]
    """Those of its variants that the farm builds for. None are listed for an image that has no variants."""


def read_manifest(source: str) -> Manifest:
    raw = _run("skopeo", "--command-timeout=2m", "inspect", "--raw", *_tls_option("", source), source)
    try:
        platforms = [each.get("platform", {}) for each in json.loads(raw).get("manifests", [])]
        found = {
            (each["architecture"], each.get("variant", "v7") if each["architecture"] == "arm" else "")
            for each in platforms
            if each.get("os") == "linux"
        }
    except (ValueError, TypeError, KeyError, AttributeError):
        raise UnfitImageError("has a damaged manifest", "Push or save it again.") from None
    architectures = tuple(name for name, platform in _PLATFORMS.items() if platform in found)
    return Manifest(f"sha256:{hashlib.sha256(raw).hexdigest()}", architectures)


def by_digest(source: str, digest: str) -> str:
    """A name for the same image that a later push can't change."""
    if not source.startswith("docker://"):
        return source
    return f"{_TAG_OR_DIGEST.sub('', source, count=1)}@{digest}"


def without_spare_tag(source: str) -> str:
    """A Dockerfile may pin an image as NAME:TAG@DIGEST, which skopeo refuses."""
    _, at, digest = source.partition("@")
    return by_digest(source, digest) if at else source


def missing_programs() -> list[str]:
    return [program for program in ("skopeo", "umoci") if not shutil.which(program)]


def unpack_image(source: str, architecture: str | None, unpacked: Path) -> str:
    """Apply the image's layers in a new folder, and give its PATH. It leaves scratch files beside that."""
    choice = []
    if architecture:
        processor, variant = _PLATFORMS[architecture]
        choice = ["--override-os=linux", f"--override-arch={processor}", f"--override-variant={variant}"]
    # Both tools cut a layout's path at a colon, so they get a relative one. umoci reads no zstd.
    layout, folder = "layout:image", unpacked.parent
    options = ["--quiet", "--remove-signatures", "--dest-compress-format=gzip", *_tls_option("src-", source)]
    _run("skopeo", "--command-timeout=2h", *choice, "copy", *options, source, f"oci:{layout}", folder=folder)
    _run("umoci", "raw", "unpack", "--rootless", "--image", layout, unpacked.name, folder=folder)
    config = json.loads(_run("skopeo", "inspect", "--config", f"oci:{layout}", folder=folder))
    variables = dict(each.partition("=")[::2] for each in config.get("config", {}).get("Env") or ())
    return str(variables.get("PATH", ""))


def _tls_option(side: str, source: str) -> list[str]:
    """As Docker does, take plain HTTP from a registry on this machine."""
    return [f"--{side}tls-verify=false"] if _ON_LOOPBACK.match(source) else []


def _run(program: str, *arguments: str, folder: Path | None = None) -> bytes:
    if missing := missing_programs():
        raise UnfitImageError(
            f"needs {' and '.join(missing)}", f"Run: sudo apt-get install {' '.join(missing)}"
        )
    result = subprocess.run([program, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        message = last_line.rpartition("msg=")[2].strip('" ').replace('\\"', '"')
        complaint = one_line(without_credentials(message), 400)
        raise UnfitImageError(
            f"can't be read. {program} says: {complaint}",
            "Check its name and the network. For a private registry, run skopeo login first.",
        )
    return result.stdout
