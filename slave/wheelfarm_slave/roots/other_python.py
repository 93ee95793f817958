"""The layer of a Python other than Debian's, from a tarball in python-build-standalone's layout.

It lies beside Debian's Python, which Debian's own tools still use, and takes over the virtual environment.
"""

import ast
import re
from pathlib import Path

from wheelfarm_common.model.errors import TargetError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.roots import finishing
from wheelfarm_slave.roots.unpacking import write_guard
from wheelfarm_slave.sandbox.host_programs import complaint, run_program
from wheelfarm_slave.sandbox.limits import SandboxLimits
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture

PREFIX = "/opt/python"
_REMEDY = (
    "Give the target an install_only archive of python-build-standalone, for its Python and architecture."
)
# The archive remembers the tools of the machine that it was built on, such as clang or a cross compiler.
_TOOLS = {
    **dict.fromkeys(("CC", "LINKCC", "LDSHARED", "BLDSHARED"), "gcc"),
    **dict.fromkeys(("CXX", "LDCXXSHARED"), "g++"),
    "AR": "ar",
}
_DESCRIBE = "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"


def interpreter(target: Target) -> str:
    """The target's own Python, outside any virtual environment."""
    if target.image:
        return target.image.interpreter
    return f"{PREFIX}/bin/python{target.python_minor}" if target.python_archive else finishing.DEBIANS_PYTHON


def standard_library(target: Target) -> str:
    return f"{Path(interpreter(target)).parents[1]}/lib/python{target.python_minor}"


def make_python_layer(tarball: Path, below: Root, layer: Path) -> None:
    target, home = below.target, layer / PREFIX[1:]
    library = f"lib/python{target.python_minor}"
    home.parent.mkdir()
    _unpack(tarball, target).rename(home)
    for settings in _own_files(home, f"{library}/_sysconfigdata_*.py"):
        settings.write_text(f"build_time_vars = {relocated(_read_settings(settings))!r}\n")
    searched = layer / "usr/local/lib/pkgconfig"
    searched.mkdir(parents=True)
    for file in _own_files(home, "lib/pkgconfig/python*.pc"):
        (searched / file.name).write_text(re.sub(r"(?m)^prefix=.*", f"prefix={PREFIX}", file.read_text()))
    finishing.write_environment(layer, target, interpreter(target), with_system_packages=False)
    check_runs(below.with_layers(layer), layer.parent, "python_archive", _REMEDY)


def relocated(settings: dict[str, object]) -> dict[str, object]:
    """sysconfig's variables, with the root's tools and with `PREFIX` for the folder that it was built for."""
    built_for = re.compile(rf"(?:(?<![\w./-])|(?<=-[IL])){re.escape(str(settings.get('prefix')))}(?![\w.-])")

    def moved(name: str, value: str) -> str:
        value = built_for.sub(PREFIX, value)
        return re.sub(r"\S+", _TOOLS[name], value, count=1) if name in _TOOLS else value

    return {name: moved(name, value) if isinstance(value, str) else value for name, value in settings.items()}


def _own_files(home: Path, pattern: str) -> list[Path]:
    """Without those that a link leads out to, which would be the host's."""
    return [path for path in home.glob(pattern) if path.resolve().is_relative_to(home.resolve())]


def _read_settings(file: Path) -> dict[str, object]:
    try:
        return dict(ast.literal_eval(file.read_text().partition("build_time_vars =")[2].strip()))
    except (SyntaxError, TypeError, ValueError):
        raise TargetError(f"The python_archive has a {file.name} of an unknown form", _REMEDY) from None


def _unpack(tarball: Path, target: Target) -> Path:
    """The folder that has `bin` in it."""
    folder, program = tarball.with_name("unpacked"), f"bin/python{target.python_minor}"
    folder.mkdir()
    tar = ["tar", "--extract", "--no-same-owner", "--no-same-permissions", f"-C{folder}", f"-f{tarball}"]
    if (result := run_program([*write_guard(folder), *tar])).returncode:
        cause = complaint(result, tarball.parent)
        raise TargetError(f"The python_archive of {target.name} can't be unpacked: {cause}", _REMEDY)
    if not (found := _own_files(folder, f"*/{program}")):
        raise TargetError(f"The python_archive of {target.name} has no python/{program}", _REMEDY)
    return found[0].parents[1].resolve()


def check_runs(root: Root, scratch: Path, setting: str, remedy: str) -> None:
    """Whether the Python that comes from that setting is the one that the target describes."""
    target = root.target
    ending, output = capture(
        root, ["python", "-Ic", _DESCRIBE], limits=SandboxLimits(seconds=300), scratch=scratch
    )
    if ending.exit_status or ending.exceeded:
        raise TargetError(f"The {setting} of {target.name} does not run there: {one_line(output)}", remedy)
    if output.split()[-1:] != [target.extension_suffix]:
        raise TargetError(
            f"The {setting} of {target.name} loads modules named *{one_line(output)}, "
            f"and the target's are *{target.extension_suffix}",
            remedy,
        )
