"""Sdists of the sample projects in tests/packages, and orders to build them."""

import gzip
import hashlib
import io
import tarfile
from pathlib import Path

from tests.support.slots import NATIVE
from wheelfarm_common.model.builds import BuildOrder, Sdist

PACKAGES = Path(__file__).parents[1] / "packages"
_MODIFIED = 1_700_000_000


def project_files(project):
    """The files of a folder, or of the sample project of that name."""
    folder = PACKAGES / project
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def make_sdist(project, destination, version="1.0"):
    """Pack a sample project, which has its folder's name."""
    return write_sdist(destination, Path(project).name, version, project_files(project))


def write_sdist(destination, name, version, files):
    """Pack files, given as text or bytes by name. The same files always give the same bytes."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = Path(destination, f"{stem}.tar.gz")
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
    with gzip.GzipFile(path, "wb", mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
        for filename, content in (metadata | files).items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(f"{stem}/{filename}")
            member.size, member.mtime = len(data), _MODIFIED
            member.mode = 0o755 if data.startswith(b"#!") else 0o644
            archive.addfile(member, io.BytesIO(data))
    return path


def order_for(sdist, url, upstream, target=NATIVE, **fields):
    """An order for an sdist that was made here and is served at the URL."""
    name, _, version = sdist.name.removesuffix(".tar.gz").rpartition("-")
    hashes = {"sha256": hashlib.sha256(sdist.read_bytes()).hexdigest()}
    return BuildOrder(
        name.replace("_", "-"), version, target, Sdist(sdist.name, url, hashes), upstream, **fields
    )
