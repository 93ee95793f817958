"""What differs when the source is a snapshot of the operator's own, and not upstream's sdist."""

import json
import re
import stat
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.model.builds import Snapshot, SourceMetadata
from wheelfarm_common.model.text import without_credentials
from wheelfarm_common.wheels.archive import open_wheel
from wheelfarm_common.wheels.checks import MAX_METADATA_BYTES
from wheelfarm_common.wheels.retag import retag
from wheelfarm_common.wheels.source_archives import archive_suffix
from wheelfarm_slave.building.slot import Farm
from wheelfarm_slave.building.source import Source, parse_build_system
from wheelfarm_slave.sandbox.host_programs import writing_to
from wheelfarm_slave.sandbox.isolation import Mount

_REPORT = Path("report/report.json")
"""In the workspace, and from the sandbox's top."""
_DIRECT_REFERENCE = re.compile(
    rb"^(?P<start>Requires-Dist:\s*(?P<name>[\w.-]+)(?:\s*\[[^\]\n]*\])?)\s*@\s*\S+?(?=\s|;\s|$)",
    re.IGNORECASE | re.MULTILINE,
)


def fetch_snapshot(snapshot: Snapshot, farm: Farm, folder: Path) -> Path:
    arriving = folder / "arriving"
    with writing_to(folder.parent):
        folder.mkdir(exist_ok=True)
        farm.fetch(snapshot, arriving)
    if snapshot.filename.endswith(".whl") and archive_suffix(arriving) == ".zip":
        # From a --find-links folder. `pip wheel` copies it, and it is then verified as any build is.
        return arriving.rename(folder / Path(snapshot.filename).name)
    return arriving.rename(folder / f"snapshot{archive_suffix(arriving)}")


def project_in(source: Source, snapshot: Snapshot | None) -> Source:
    """The source as seen from the project's own folder."""
    if not snapshot or not snapshot.subdirectory:
        return source
    prefix = f"{snapshot.subdirectory}/"
    members = tuple(name.removeprefix(prefix) for name in source.members if name.startswith(prefix))
    project = replace(source, members=members, top=source.top + prefix)
    return replace(project, build_system=parse_build_system(project.read("pyproject.toml")))


def pip_command(snapshot: Snapshot, archive: str, metadata_only: bool) -> list[str]:
    """The start of pip's arguments."""
    url = f"file://{archive}" + (f"#subdirectory={snapshot.subdirectory}" if snapshot.subdirectory else "")
    if not metadata_only:
        return ["wheel", url, "--wheel-dir", "/wheels"]
    return ["install", url, "--dry-run", "--ignore-installed", "--report", f"/{_REPORT}"]


def report_mount(workspace: Path) -> Mount:
    (workspace / _REPORT.parent).mkdir(exist_ok=True)
    return Mount(workspace / _REPORT.parent, f"/{_REPORT.parent}", writable=True)


def read_pip_report(workspace: Path) -> SourceMetadata | None:
    """None until a try has got as far as the metadata. The project's code could have written the file."""
    path = workspace / _REPORT
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return None
        with path.open("rb") as file:
            fields = json.loads(file.read(2 * MAX_METADATA_BYTES))["install"][0]["metadata"]
        requirements = tuple(map(str, fields.get("requires_dist", ())))
        return SourceMetadata(str(fields["name"]), str(fields["version"]), requirements)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def drop_direct_references(wheel: Path, served: Collection[str], scratch: Path) -> None:
    """Turn `name @ URL` into `name` where the farm serves it, or a device would clone and compile it.

    Any other URL stays, since upstream's project of that name may be a stranger's. It loses its login.
    """

    def rewritten(line: re.Match[bytes]) -> bytes:
        if canonicalize_name(line["name"].decode()) in served:
            return line["start"]
        # An ssh URL's user is no secret, and git needs it.
        if b"ssh://" in line[0]:
            return line[0]
        return without_credentials(line[0].decode("latin-1")).encode("latin-1")

    with open_wheel(wheel) as archive:
        member, content = (
            f"{archive.dist_info}/METADATA",
            archive.read_dist_info("METADATA", MAX_METADATA_BYTES),
        )
    headers, *rest = re.split(rb"(\r?\n\r?\n)", content, maxsplit=1)
    if (changed := _DIRECT_REFERENCE.sub(rewritten, headers)) != headers:
        (scratch / "METADATA").write_bytes(b"".join([changed, *rest]))
        retag(wheel, wheel.name, scratch / "rewritten", changes={member: scratch / "METADATA"})
        (scratch / "rewritten").replace(wheel)
