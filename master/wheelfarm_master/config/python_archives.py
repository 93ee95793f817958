"""A target's `python_archive`: a tarball with a Python other than Debian's, as a file or at a URL."""

import hashlib
import re
import tarfile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import Tarball, Target
from wheelfarm_common.system.host import user_path
from wheelfarm_common.wheels.elf import MAGIC, MalformedElfError, read_elf

_REMEDY = "Take the install_only .tar.gz of python-build-standalone for the target's architecture."
_VERSION_IN_NAME = re.compile(r"cpython-(3\.\d+\.\d+)[+-]")


def read_python_archive(setting: object, folder: Path, where: str) -> Tarball:
    if not isinstance(setting, str):
        raise ValueError("python_archive must be a path or a URL, in quotes")
    url = urlsplit(setting)
    if url.path.endswith((".zst", ".zip")):
        raise UsageError(f"The python_archive in {where} is a {Path(url.path).suffix} file", _REMEDY)
    if url.scheme in ("http", "https"):
        if url.fragment and not re.fullmatch(r"sha256=[0-9a-fA-F]{64}", url.fragment):
            raise ValueError("python_archive may end only with #sha256= and 64 hexadecimal digits")
        return Tarball(setting.partition("#")[0], url.fragment.removeprefix("sha256=").lower())
    path = (folder / user_path(unquote(url.path) if url.scheme == "file" else setting)).absolute()
    try:
        with path.open("rb") as file:
            return Tarball(str(path), hashlib.file_digest(file, "sha256").hexdigest(), file.tell())
    except OSError as error:
        raise UsageError(f"Can't read the python_archive in {where}: {error}", "Check its path.") from None


def version_in_name(archive: Tarball) -> str:
    if found := _VERSION_IN_NAME.match(archive.filename):
        return found[1]
    raise ValueError(
        'the name of python_archive does not tell its version, so add one like python = "3.12.8"'
    )


def check_interpreter(target: Target, path: Path) -> None:
    """Whether the file has the target's Python, as far as that shows without running it."""
    program, what = ("bin", f"python{target.python_minor}"), f"The python_archive of {target.name}"
    try:
        with tarfile.open(path) as archive:
            found = (each for each in archive if PurePosixPath(each.name).parts[-2:] == program)
            member = next(found, None)
            if member is None or (file := archive.extractfile(member)) is None or file.read(4) != MAGIC:
                raise UsageError(
                    f"{what} has no program {'/'.join(program)}", f"Correct its python setting. {_REMEDY}"
                )
            file.seek(0)
            misfit = read_elf(file).misfit(target.architecture)
    except (tarfile.TarError, EOFError, KeyError, MalformedElfError):
        raise UsageError(f"{what} is damaged, or is not a tarball", _REMEDY) from None
    if misfit:
        raise UsageError(f"{what} has a Python that {misfit}", _REMEDY)
