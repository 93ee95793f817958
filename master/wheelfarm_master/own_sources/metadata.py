"""A source's name, version and dependencies: from its files if they say, and else from its build backend.

The backend is the project's own code, so a slave's process runs it in a sandbox on this machine.
"""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import parse_email

from wheelfarm_common.model.builds import BuildOrder, BuildReport, SourceMetadata
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.system.systemd import child_environment
from wheelfarm_common.system.user_files import read_text
from wheelfarm_master.manifests.documents import Document

_USES_VERSION_CONTROL = re.compile(r"scm|vcs|git", re.IGNORECASE)


@dataclass(frozen=True)
class Declaration:
    """What a project's files say outright. An empty name or version is left to its code."""

    project_file: Document | None = None
    name: str = ""
    version: str = ""
    requirements: tuple[str, ...] | None = None
    """Beyond those in the project file. None when they are left to its code."""
    needs_history: bool = True

    @property
    def metadata(self) -> SourceMetadata | None:
        if self.name and self.version and self.requirements is not None:
            return SourceMetadata(self.name, self.version, self.requirements)
        return None


def read_declaration(project: Path, *, is_sdist: bool = False) -> Declaration:
    path = project / "pyproject.toml"
    document = Document(path, read_text(path)) if path.is_file() else None
    # In a folder, PKG-INFO may be left from before the last edit.
    if is_sdist and (project / "PKG-INFO").is_file():
        fields, _ = parse_email((project / "PKG-INFO").read_bytes())
        requirements = tuple(fields.get("requires_dist", ()))
        return Declaration(document, fields.get("name", ""), fields.get("version", ""), requirements)
    if document is None:
        return Declaration()
    standard, poetry, system = (
        document.table(*keys) for keys in (["project"], ["tool", "poetry"], ["build-system"])
    )
    # Under another backend, Poetry's table may hold a mere placeholder for the version.
    poetry = poetry if system.get("build-backend") == "poetry.core.masonry.api" else {}
    name, version = (
        document.get(standard, key, str) or document.get(poetry, key, str) for key in ("name", "version")
    )
    if (project / "setup.cfg").is_file() and b"egg_info" in (project / "setup.cfg").read_bytes():
        version = ""  # That section can add a tag to any version.
    is_computed = not poetry and any("dependencies" in key for key in document.each(standard, "dynamic", str))
    # Such a plug-in also asks git which files belong to the package.
    has_plug_in = any(map(_USES_VERSION_CONTROL.search, document.each(system, "requires", str)))
    return Declaration(document, name, version, None if is_computed else (), has_plug_in or not version)


@dataclass(frozen=True)
class Sandbox:
    """What the slave's process needs from the command, which stands in for the master."""

    cache: Path
    wheels: Callable[[str], object]
    """The master's answer when a slave asks for a project's wheels."""
    copy_blob: Callable[[str, Path], object]
    progress: Callable[[str], None]

    def ask_backend(self, order: BuildOrder, folder: Path) -> BuildReport:
        """The log is `folder`/log. The two processes exchange one line of JSON at a time."""
        command = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-P", "-m", "wheelfarm_slave.metadata"]
        with subprocess.Popen(
            [*command, self.cache, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=child_environment(),
        ) as process:
            assert process.stdin and process.stdout
            answer = to_json(order)
            while True:
                process.stdin.write(json.dumps(answer).encode() + b"\n")
                process.stdin.flush()
                match json.loads(process.stdout.readline() or "{}"):
                    case {"report": report}:
                        return from_json(BuildReport, report)
                    case {"progress": stage}:
                        self.progress(stage)
                        answer = None
                    case {"wheels": project}:
                        answer = to_json(self.wheels(project))
                    case {"fetch": sha256, "to": destination}:
                        answer = bool(self.copy_blob(sha256, Path(destination)))
                    case other:
                        raise FarmError(
                            "Its name and version come from its own code, and no sandbox could run that here:"
                            f" {other.get('fault', 'the process ended early')}",
                            "Or state both in [project] of pyproject.toml.",
                        )
