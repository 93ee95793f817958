"""The root of a target that is a container image. The master has already made its files harmless."""

from pathlib import Path

from wheelfarm_common.model.errors import TargetError
from wheelfarm_common.model.targets import Target
from wheelfarm_slave.roots import finishing
from wheelfarm_slave.roots.other_python import check_runs, interpreter
from wheelfarm_slave.roots.unpacking import installed_versions, record_installed, write_guard
from wheelfarm_slave.sandbox.host_programs import complaint, run_program
from wheelfarm_slave.sandbox.root import ENVIRONMENT, MANIFEST, Root

# The farm's own places, whose content the slave would take for its own.
_LEFT_OUT = (f"/{MANIFEST}", ENVIRONMENT, "/opt/native", "/opt/pip")


def make_image_layers(tarball: Path, target: Target, content: Path) -> Root:
    """One layer has the image's files. What the farm adds lies in another, where none is in its way."""
    added, files = content / "farm", content / "image"
    added.mkdir()
    files.mkdir()
    tar = ["tar", "--extract", "--no-same-owner", f"-C{files}", f"-f{tarball}"]
    result = run_program([*write_guard(files), *tar, *(f"--exclude=.{path}" for path in _LEFT_OUT)])
    if result.returncode:
        raise TargetError(
            f"The image of {target.name} can't be unpacked: {complaint(result, content)}",
            f"Delete images/{target.name} in the master's home, and restart it.",
        )
    record_installed(Root(target, (files,)), added)
    finishing.write_accounts(added)
    # What pip has installed in an image for its own Python is no part of a build.
    shares = not target.has_own_python
    finishing.write_environment(added, target, interpreter(target), with_system_packages=shares)
    root = image_root(target, content)
    finishing.write_linker_cache(added, root)
    check_runs(root, content, "image", "Use an image with an ordinary build of CPython.")
    return root


def image_root(target: Target, content: Path) -> Root:
    return Root(target, (content / "farm", content / "image"), installed_versions(content / "farm"))
