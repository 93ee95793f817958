"""Turning Debian packages into a layer by unpacking them. No maintainer script changes anything.

Those name the links that update-alternatives would make, such as `cc`, `javac`, BLAS and LAPACK.
"""

import json
import os
import posixpath
import re
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import DEBIAN_PACKAGE
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.host_programs import complaint, require, run_program
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import SandboxLimits
from wheelfarm_slave.sandbox.root import MANIFEST, MERGED_FOLDERS, Root
from wheelfarm_slave.sandbox.runner import capture

_INSTALL = re.compile(r"update-alternatives\b[^\n;|&]*--install[^\n;|&]*")
_ASSIGNMENT = re.compile(r"""^\s*(\w+)=["']?([\w./+-]+)["']?\s*$""", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


@frozen
class Alternative:
    name: str
    priority: int
    links: dict[str, str]
    """Where each link leads: the main one and those that follow it."""


def read_alternatives(script: str) -> list[Alternative]:
    """The alternatives that a postinst script installs. One that only a shell could work out is left out."""
    variables = dict(_ASSIGNMENT.findall(script))
    text = _VARIABLE.sub(lambda match: variables.get(match[1], "$"), script.replace("\\\n", " "))
    found = []
    for command in _INSTALL.findall(text):
        try:
            words = shlex.split(command, comments=True)
            link, name, path, priority, *rest = words[words.index("--install") + 1 :]
            followers = {rest[at + 1]: rest[at + 3] for at, word in enumerate(rest) if word == "--slave"}
            links = {link: path, **followers}
            links = {link: path for link, path in links.items() if _is_plain(link) and _is_plain(path)}
            found.append(Alternative(name, int(priority), links))
        except (ValueError, IndexError):
            continue
    return [alternative for alternative in found if alternative.links]


def choose_alternatives(candidates: Iterable[Alternative], root: Root) -> dict[str, Alternative]:
    """For each name, the candidate with the highest priority, of those whose main link leads to something.

    A script may install one only where another package is there, as HDF5's does for its MPI build.
    """
    present = (each for each in candidates if root.resolve(next(iter(each.links.values()))))
    return {each.name: each for each in sorted(present, key=lambda each: each.priority)}


def _is_plain(path: str) -> bool:
    return path.startswith("/") and not re.search(r"[$`]|\.\.", path)


STATUS = "var/lib/dpkg/status"
"""dpkg's record of every package in the layer and below it."""
_ALTERNATIVES = "var/lib/dpkg/alternatives.json"
_IS_INSTALLED = re.compile(r"^Status: .* installed$", re.MULTILINE)
_LEFT_OUT = ("doc", "info", "lintian", "locale", "man")
_UNPACK_SCRIPT = """
set -eo pipefail
package=$1 layer=$2
shift 2
dpkg-deb --control "$package" "$package.control"
dpkg-deb --fsys-tarfile "$package" | tar --extract --verbose --directory "$layer" --quoting-style=literal \
    --keep-directory-symlink --no-same-owner --no-same-permissions "$@"
"""


@frozen
class _Unpacked:
    control: str
    files: list[str]
    postinst: str


def unpack(packages: Sequence[Path], layer: Path, below: Root) -> None:
    """Fill an empty layer, and record it as dpkg would on top of the root below."""
    for name in MERGED_FOLDERS:
        (layer / "usr" / name).mkdir(parents=True)
        (layer / name).symlink_to(f"usr/{name}")
    largest_first = sorted(packages, key=lambda package: -package.stat().st_size)
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        unpacked = list(pool.map(partial(_unpack_one, layer), largest_first))
    finally:
        pool.shutdown(cancel_futures=True)
    _keep_links_inside(layer)
    (layer / STATUS).parent.mkdir(parents=True, exist_ok=True)
    status = below.locate(STATUS)
    stanzas = _stanzas(status.read_text()) if status else {}
    for each in unpacked:
        stanzas[_field(each.control, "Package")] = f"{each.control}\nStatus: install ok installed"
    (layer / STATUS).write_text("".join(f"{stanzas[name]}\n\n" for name in sorted(stanzas)))
    (layer / MANIFEST).write_text(
        json.dumps({_field(each.control, "Package"): each.files for each in unpacked})
    )
    _link_alternatives([found for x in unpacked for found in _alternatives_of(x, layer, below)], layer, below)


def installed_versions(layer: Path) -> dict[str, str]:
    """The version of each package in the layer and below it."""
    return {name: _field(text, "Version") for name, text in _stanzas((layer / STATUS).read_text()).items()}


def record_installed(image: Root, layer: Path) -> None:
    """Give the layer the records that `unpack` keeps, for the packages that dpkg installed in an image."""
    status = image.locate(STATUS)
    stanzas = _stanzas(status.read_text(errors="replace")) if status else {}
    # A package that was removed keeps its paragraph for as long as its settings are there.
    installed = {name: text.strip() for name, text in stanzas.items() if _IS_INSTALLED.search(text)}
    # Names end up in paths, and in apt's command line.
    installed = {name: text for name, text in installed.items() if DEBIAN_PACKAGE.fullmatch(name)}
    files = {}
    for name in installed:
        lists = (f"/var/lib/dpkg/info/{name}{end}.list" for end in ("", f":{image.target.machine.debian}"))
        found = next((path for path in map(image.locate, lists) if path and path.is_file()), None)
        paths = found.read_text(errors="replace").splitlines() if found else []
        folders = {path.rpartition("/")[0] for path in paths}
        files[name] = [_merged(path) for path in paths if path.startswith("/") and path not in folders]
    (layer / STATUS).parent.mkdir(parents=True)
    (layer / STATUS).write_text("".join(f"{installed[name]}\n\n" for name in sorted(installed)))
    (layer / MANIFEST).write_text(json.dumps(files))
    (layer / _ALTERNATIVES).write_text("[]")


def write_guard(*writable: Path) -> list[str]:
    """The prefix of a command that may write only to those folders. tar follows links that lie in its way."""
    guard = ["bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent", "--ro-bind", "/", "/"]
    for folder in writable:
        guard += ["--bind", str(folder.resolve()), str(folder.resolve())]
    return guard


def _keep_links_inside(top: Path, folder: str = "/") -> None:
    """Make each link lead to the same place on the host as in the root, and drop pipes.

    The slave writes into a layer and reads from it, and the archive may be one that an image names.
    """
    with os.scandir(top / folder[1:]) as entries:
        found = list(entries)
    for entry in found:
        name = posixpath.join(folder, entry.name)
        if entry.is_symlink():
            _link(top, name, os.readlink(entry))  # noqa: PTH115
        elif entry.is_dir():
            _keep_links_inside(top, name)
        elif not entry.is_file():
            Path(entry).unlink()


def _link(top: Path, name: str, destination: str) -> None:
    """No folder in the name may be a link. The link then climbs no higher than the top."""
    path, folder = top / name[1:], posixpath.dirname(name)
    relative = posixpath.relpath(posixpath.join(folder, destination), folder)
    if relative != destination or not path.is_symlink():
        path.unlink(missing_ok=True)
        path.symlink_to(relative)


def _unpack_one(layer: Path, package: Path) -> _Unpacked:
    require("dpkg-deb")
    guard = write_guard(layer, package.parent)
    excluded = [f"--exclude=./usr/share/{name}/*" for name in _LEFT_OUT]
    result = run_program([*guard, "bash", "-c", _UNPACK_SCRIPT, "unpack", package, layer, *excluded])
    if result.returncode:
        raise machine.check_namespaces() or MachineError(
            f"Cannot unpack {package.name}: {complaint(result, layer)}", "Delete the cache, and try again."
        )
    control = Path(f"{package}.control")
    _keep_links_inside(control)
    script = (control / "postinst").read_text(errors="replace") if (control / "postinst").exists() else ""
    return _Unpacked(
        control=(control / "control").read_text(errors="replace").strip(),
        files=[_merged(line[1:]) for line in result.stdout.splitlines() if not line.endswith("/")],
        postinst=script,
    )


def _alternatives_of(package: _Unpacked, layer: Path, below: Root) -> list[Alternative]:
    """A script that works them out, as a JDK's does in a loop, is run in a sandbox that keeps no change."""
    plain = read_alternatives(package.postinst)
    # The first layer has no working shell yet, and its packages need none.
    if len(plain) == len(_INSTALL.findall(package.postinst.replace("\\\n", " "))) or not below.folders:
        return plain
    with tempfile.TemporaryDirectory(dir=layer.parent) as scratch:
        # The script must get past the programs of a whole system that it calls on the way.
        script = re.sub(r"(?m)^\s*set -e\w*$|/usr/s?bin/(?=update-alternatives)", "", package.postinst)
        Path(scratch, "postinst").write_text(script)
        Path(scratch, "update-alternatives").write_text('#!/bin/sh\necho update-alternatives "$@" >&3\n')
        Path(scratch, "update-alternatives").chmod(0o755)
        shell = "bash" if "bash" in script.partition("\n")[0] else "sh"
        _, output = capture(
            below.with_layers(layer),
            ["sh", "-c", f"PATH=/mnt:$PATH {shell} /mnt/postinst configure 3>&1 >/dev/null 2>&1"],
            mounts=[Mount(Path(scratch), "/mnt")],
            limits=SandboxLimits(seconds=120, memory_mb=1024),
            scratch=layer.parent,
        )
    return plain + read_alternatives(output)


def _link_alternatives(candidates: list[Alternative], layer: Path, below: Root) -> None:
    record = below.locate(_ALTERNATIVES)
    earlier = [from_json(Alternative, each) for each in json.loads(record.read_text())] if record else []
    root = below.with_layers(layer)
    chosen = choose_alternatives([*candidates, *earlier], root).values()
    for alternative in chosen:
        for link, destination in alternative.links.items():
            path = layer / _merged(link)[1:]
            if root.resolve(destination) and not os.path.lexists(path):
                folder = path.parent.resolve()
                folder.mkdir(parents=True, exist_ok=True)
                _link(layer, f"/{(folder / path.name).relative_to(layer.resolve())}", destination)
    (layer / _ALTERNATIVES).write_text(json.dumps(to_json(list(chosen))))


def _merged(path: str) -> str:
    return f"/usr{path}" if path.split("/")[1] in MERGED_FOLDERS else path


def _stanzas(status: str) -> dict[str, str]:
    return {_field(stanza, "Package"): stanza for stanza in status.split("\n\n") if stanza}


def _field(stanza: str, name: str) -> str:
    match = re.search(rf"^{name}: *(\S+)", stanza, re.MULTILINE)
    return match[1] if match else ""
