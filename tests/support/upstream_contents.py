"""What the mock upstream holds, and the changes that a test makes to it."""

import collections
import hashlib
import io
import re
import threading
import zipfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

_SDIST = re.compile(r"(.+)-v?(\d.*)\.(?:tar\.\w+|tgz|zip)")
_BUILT = re.compile(r"([^-]+)-(\d[^-]*)-.*")
_GENERATED = re.compile(r"generated-(\d{7})")
_LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@dataclass
class MockFile:
    filename: str
    version: str | None
    url: str
    content: bytes
    uploaded: datetime
    requires_python: str | None = None
    yank: str | None = None
    metadata: bytes | None = None
    digest: str | None = None
    """Listed in place of the true one."""

    @property
    def sha256(self):
        return hashlib.sha256(self.content).hexdigest()


@dataclass
class MockProject:
    name: str
    serial: int = 0
    files: dict = field(default_factory=dict)
    status: str = "active"
    status_reason: str | None = None


def generated_name(number):
    return f"generated-{number:07}"


def _wheel_metadata(content):
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return None
    with zipfile.ZipFile(io.BytesIO(content)) as wheel:
        names = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        return wheel.read(names[0]) if names else None


class Contents:
    def __init__(self, origin):
        self.origin = origin
        self.lock = threading.RLock()
        self.serial = 0
        self.updates = collections.deque(maxlen=100)
        self._projects = {}
        self._owners = {}
        self._generated = 0
        self._generated_releases = 0

    def generate(self, count, releases=11):
        """Hold `count` more projects, made when asked for. PyPI's mean is 11 releases of 2 files."""
        self._generated, self._generated_releases = count, releases
        self.serial += count

    def add(self, source, content=None, *, project=None, metadata=None, uploaded=None, **fields):
        """List a file: a path, or a filename with any content. `fields` are those of MockFile."""
        filename = Path(source).name
        if content is None:
            content = source.read_bytes() if isinstance(source, Path) else filename.encode()
        if metadata is None and filename.endswith(".whl"):
            metadata = _wheel_metadata(content)
        match = _SDIST.fullmatch(filename) or _BUILT.fullmatch(filename)
        url = f"{self.origin}/files/{quote(filename)}"
        uploaded = uploaded or datetime.now(UTC)
        file = MockFile(filename, match and match[2], url, content, uploaded, metadata=metadata, **fields)
        with self.lock:
            changed = self._change(project or match[1])
            changed.files[filename] = file
            self._owners[filename] = changed.name
            self.updates.appendleft((changed.name, file.version))
        return file

    def yank(self, project, version, reason=""):
        with self.lock:
            for file in self._change(project).files.values():
                if file.version == version:
                    file.yank = reason

    def unyank(self, project, version):
        self.yank(project, version, None)

    def delete(self, project, version=None):
        """Delete a release, or the whole project."""
        with self.lock:
            changed = self._change(project)
            changed.files = {name: file for name, file in changed.files.items() if file.version != version}
            if version is None:
                self._projects[changed.name] = None

    def delete_file(self, filename):
        with self.lock:
            del self._change(self._owner(filename).name).files[filename]

    def set_status(self, project, status, reason=None):
        with self.lock:
            changed = self._change(project)
            changed.status, changed.status_reason = status, reason

    def project(self, name):
        if name in self._projects:
            return self._projects[name]
        match = _GENERATED.fullmatch(name)
        return self._make(name, int(match[1]) + 1) if match and int(match[1]) < self._generated else None

    def serials_by_name(self):
        serials = {generated_name(number): number + 1 for number in range(self._generated)}
        serials |= {name: project and project.serial for name, project in self._projects.items()}
        return {name: serial for name, serial in serials.items() if serial}

    def download(self, filename):
        listed = filename.removesuffix(".metadata")
        if project := self._owner(listed):
            return project.files[listed].content if listed == filename else project.files[listed].metadata
        return None

    def _owner(self, filename):
        project = self._projects.get(self._owners.get(filename) or canonicalize_name(filename.split("-")[0]))
        return project if project and filename in project.files else None

    def _change(self, name):
        name = canonicalize_name(name)
        project = self._projects[name] = self.project(name) or MockProject(name)
        self.serial += 1
        project.serial = self.serial
        return project

    def _make(self, name, serial):
        project = MockProject(name, serial)
        platform = "py3-none-any" if serial % 2 else "cp311-cp311-win_amd64"
        for minor in range(self._generated_releases):
            stem = f"{name.replace('-', '_')}-1.{minor}"
            for filename in (f"{stem}.tar.gz", f"{stem}-{platform}.whl"):
                url = f"{self.origin}/files/{filename}"
                project.files[filename] = MockFile(
                    filename, f"1.{minor}", url, filename.encode(), _LONG_AGO, ">=3.8"
                )
        return project
