"""One attempt's use of native tools: which a try gets, and which the build has shown to be unfit for it."""

import filecmp
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.candidates import Candidate, upstream_candidates
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import RESOLUTION_SECONDS, Environment, InstalledWheel
from wheelfarm_slave.building.errors import BuildError
from wheelfarm_slave.building.installation import install_wheel
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.host_binaries import UnfitError, use_loader
from wheelfarm_slave.roots.native_programs import LOADER
from wheelfarm_slave.roots.native_python import EMULATED_PYTHON
from wheelfarm_slave.roots.native_tools import CMAKE, PYTHON, SHELL, Toolbox, with_native_tools
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root

# Build requirements whose compiled parts only turn text into text, or start other programs. This machine's
# wheel of the same version supplies those parts: modules for the posing Python, or programs.
_TOOLS_WITH_MODULES = ("cffi", "cython", "markupsafe", "pyyaml")
_TOOLS_WITH_PROGRAMS = ("cmake", "ninja", "swig")
_BACKEND = "the backend's Python"
_STOP_REQUEST = "farm/needs-emulation"
_EMULATED_IN_TURN = {"python": (_BACKEND, PYTHON), "cmake": (CMAKE,)}


class NativeBuild:
    def __init__(self, roots: Roots, downloads: Downloads) -> None:
        self._roots = roots
        self._downloads = downloads
        self._emulated: set[str] = set()

    def toolbox(self, root: Root, environment: Environment, options: BuildOptions) -> Toolbox:
        """The root with the native tools and the environment's wheels on top."""
        toolbox = self.without_wheels(root, options)
        root, native = toolbox.root.with_layers(*environment.layers), list(toolbox.native)
        usable = {*_TOOLS_WITH_PROGRAMS} if SHELL in native else set()
        usable |= {*_TOOLS_WITH_MODULES} if PYTHON in native else set()
        for wheel, layer in zip(environment.wheels, environment.layers, strict=True):
            if wheel.project in usable - self._emulated and (parts := self._native_parts(wheel, layer)):
                root = root.with_layers(parts)
                native.append(wheel.project)
        return replace(toolbox, root=root, native=tuple(dict.fromkeys(native)))

    def without_wheels(self, root: Root, options: BuildOptions) -> Toolbox:
        if options.native_tools is False:
            return Toolbox(root)
        return with_native_tools(self._roots, root, self._emulated)

    def variables(self, toolbox: Toolbox) -> dict[str, str]:
        # A try without native tools must not be handed what they compiled.
        variables = {"CCACHE_NAMESPACE": "native" if toolbox.native else "own"}
        variables["CARGO_BUILD_BUILD_DIR"] = "/compiled/cargo"
        if PYTHON in toolbox.native and _BACKEND in self._emulated:
            variables["WHEELFARM_BACKEND_PYTHON"] = EMULATED_PYTHON
        if CMAKE in toolbox.native:
            variables["WHEELFARM_NATIVE_CMAKE"] = "1"
        return toolbox.variables | variables

    def emulate_tools_that_may_stop(self) -> None:
        """For a run that nobody will start again."""
        self._emulated.update(name for names in _EMULATED_IN_TURN.values() for name in names)

    def heed_stop_request(self, build_folder: Path) -> str | None:
        """If a native tool stopped the run, leave it out from now on, and give a sentence for the log."""
        request = build_folder / _STOP_REQUEST
        with suppress(OSError, RuntimeError):  # The second is for a loop of links.
            if request.resolve() == build_folder.resolve() / _STOP_REQUEST and request.is_file():
                with request.open(errors="replace") as file:
                    tool, _, reason = file.read(200).partition("\n")
                for name in _EMULATED_IN_TURN.get(tool, ()):
                    if name not in self._emulated:
                        self._emulated.add(name)
                        return f"starting again with {name} emulated, since {one_line(reason)}"
        return None

    def _native_parts(self, wheel: InstalledWheel, installed: Path) -> Path | None:
        """None if upstream has no such wheel for this machine. The tool then runs as the target has it."""
        twin = self._roots.python_twin if wheel.project in _TOOLS_WITH_MODULES else self._roots.twin
        cache = self._roots.cache
        if twin is None:
            return None
        key = cache_key("wheel", wheel.layer_key, twin.target.architecture, LOADER)
        if layer := cache.find("native-tools", key):
            return layer
        if cache.recall(key, RESOLUTION_SECONDS) is None:
            with suppress(BuildError, UnfitError):
                return cache.entry("native-tools", key, partial(self._make_parts, twin, wheel, installed))
            cache.remember(key, "")
        return None

    def _make_parts(self, twin: Roots, wheel: InstalledWheel, installed: Path, layer: Path) -> None:
        twin.progress(f"setting up {wheel.project} to run natively for {self._roots.target.name}")
        chosen = self._native_wheel(twin, wheel)
        with tempfile.TemporaryDirectory(dir=layer.parent) as scratch:
            archive, files = Path(scratch, Path(chosen.filename).name), Path(scratch, "files")
            self._downloads.file(chosen.url, dict(chosen.hashes), archive)
            install_wheel(archive, files, ENVIRONMENT, twin.target)
            for file in [path for path in files.rglob("*") if path.is_file()]:
                name = file.relative_to(files)
                own = installed / name
                # The operator may have a changed release under the same version.
                if file.suffix == ".py" and own.is_file() and not filecmp.cmp(file, own, shallow=False):
                    raise UnfitError(f"{name} differs")
                if file.suffix == ".so" and wheel.project in _TOOLS_WITH_MODULES:
                    # The posing Python loads a module of that name, and the target's overlooks it.
                    module = file.name.partition(".")[0] + twin.target.extension_suffix
                    _move(file, layer / name.with_name(module))
                elif wheel.project in _TOOLS_WITH_PROGRAMS and own.is_file() and use_loader(file, LOADER):
                    _move(file, layer / name)

    def _native_wheel(self, twin: Roots, wheel: InstalledWheel) -> Candidate:
        page = self._downloads.project_page(wheel.project)
        candidates = [
            each
            for each in (upstream_candidates(wheel.project, page, twin.target) if page else ())
            if each.preference and each.version == Version(wheel.version) and "-any." not in each.filename
        ]
        if not candidates:
            raise UnfitError("upstream has no wheel of it for this machine")
        return max(candidates, key=lambda each: each.preference or ())


def _move(file: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    file.rename(destination)
