"""What pip takes for Python: it passes each hook to the server, and sees to dynamic requirements first."""

import json
import os
import re
import signal
import socket
import sys
from pathlib import Path
from typing import Any

_PROCESSOR_QUERY = (
    rb"(?i:cmake_host_system_information)\s*\([^)]*\b(OS_PLATFORM|IS_64BIT|HAS_|PROCESSOR_|\$\{)"
)


def main(plan_file: str) -> None:
    plan = json.loads(Path(plan_file).read_text())
    source = Path(plan["tree"])
    if not source.exists():
        # A project in a subdirectory may use the files above it.
        unpacked = [Path.cwd(), *Path.cwd().parents][plan["depth"]]
        # pip unpacks to a random path, which would end up in debug information and defeat the compiler cache.
        unpacked.rename(source)
        unpacked.symlink_to(source)
        adapt_source(source, plan)
        _check_cmake_files(plan)
        _ask_for_requirements(plan)
    sys.exit(_call(plan, sys.argv[1:]))


def adapt_source(source: Path, plan: dict[str, Any]) -> None:
    """A repair may ask for further names of the sdist's files, or for its Cython code to look new."""
    # Build scripts such as Py3ODE's and msgpack 0.6's run Cython only for a file that is newer than its C.
    for path in source.rglob("*.pyx") if plan["regenerate_cython"] else ():
        os.utime(path, follow_symlinks=False)
    for name, existing in plan["links"].items():
        link = source / name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(link):
            link.symlink_to(os.path.relpath(source / existing, link.parent))


def _call(plan: dict[str, Any], arguments: list[str]) -> int:
    # pip gives a closed pipe as input. A posing Python knows of an empty file that it has lost none of it.
    with socket.socket(socket.AF_UNIX) as server, Path(os.devnull).open() as empty:
        server.connect(plan["socket"])
        socket.send_fds(server, [b"\0"], [empty.fileno(), 1, 2])
        server.sendall(json.dumps({"arguments": arguments, "environment": dict(os.environ)}).encode())
        server.shutdown(socket.SHUT_WR)
        return int(server.recv(16) or 1)


def _ask_for_requirements(plan: dict[str, Any]) -> None:
    """Without isolation pip skips this hook. If it names something new, the slave has to fetch that."""
    control = Path(plan["socket"]).parent
    (control / "input.json").write_text(json.dumps({"kwargs": {"config_settings": plan["config_settings"]}}))
    if status := _call(plan, [sys.argv[1], "get_requires_for_build_wheel", str(control)]):
        sys.exit(status)
    # There is no value if the backend can't be imported. pip finds that out for itself, and says so.
    wanted = json.loads((control / "output.json").read_text()).get("return_val") or []
    if not isinstance(wanted, list) or not all(_is_met(plan, text) for text in wanted):
        Path(plan["wanted"]).write_text(json.dumps(wanted))
        _stop_pip()


def _check_cmake_files(plan: dict[str, Any]) -> None:
    """A native CMake learns of the target from uname and the compiler, but has one command that does not."""
    if "WHEELFARM_NATIVE_CMAKE" not in os.environ:
        return
    for path in Path(plan["source"]).rglob("*"):
        is_cmake = path.name == "CMakeLists.txt" or path.suffix == ".cmake"
        if is_cmake and path.is_file() and re.search(_PROCESSOR_QUERY, path.read_bytes()):
            request = f"cmake\n{path.name} asks it about the processor"
            Path(plan["socket"]).with_name("needs-emulation").write_text(request)
            _stop_pip()


def _stop_pip() -> None:
    os.kill(os.getppid(), signal.SIGUSR1)
    signal.pause()


def _is_met(plan: dict[str, Any], text: Any) -> bool:
    """Whether the environment plainly has the requirement. The slave judges markers, extras and URLs."""
    if text in plan["requirements"]:
        return True
    sys.path.insert(0, plan["pip"])
    packaging = __import__("pip._vendor.packaging", fromlist=["requirements", "utils"])
    try:
        requirement = packaging.requirements.Requirement(text)
    except (ValueError, TypeError):
        return False
    version = plan["versions"].get(packaging.utils.canonicalize_name(requirement.name))
    is_plain = not (requirement.marker or requirement.extras or requirement.url)
    return bool(is_plain and version and requirement.specifier.contains(version, prereleases=True))
