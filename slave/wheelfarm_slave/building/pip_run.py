"""One run of `pip wheel` in the sandbox: its folders, its command, and what it leaves behind."""

import json
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from wheelfarm_common.model.build_options import BuildOptions, tool_variables
from wheelfarm_common.model.builds import MAX_WHEELS_PER_BUILD, BuildOrder
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels.source_archives import MAX_READ_BYTES
from wheelfarm_slave.building import fake_pi
from wheelfarm_slave.building.environments import PIP_PREFIX
from wheelfarm_slave.building.installation import site_packages
from wheelfarm_slave.building.own_sources import drop_direct_references, pip_command, report_mount
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.building.source import Source, requirement_list
from wheelfarm_slave.building.wrappers import SCRIPTS, alignment_flags, write_wrappers
from wheelfarm_slave.sandbox.isolation import SEARCH_PATH, Mount
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root

SOURCE_FOLDER = "/build/source"
MEMORY_MB_PER_JOB = 700
_SHIMS = Mount(Path(__file__).with_name("shims"), "/opt/shims")
_COMPILER_CACHE = "/compiled/ccache"
PLAN = "/build/farm/plan.json"
WRAPPERS = "/build/farm/bin"
# ccache does not see an edit that only moves code within its line, and debug information would.
_CACHEABLE = BuildOptions(last_flags=("-gno-column-info",))
_WANTED = "wanted.json"
_JOB_VARIABLES = ("CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS", "NPY_NUM_BUILD_JOBS", "MAX_JOBS")


def pip_arguments(order: BuildOrder, source: Source, metadata_only: bool) -> list[str]:
    """pip checks an sdist's name and version only when it finds the sdist by them.

    It is given the file, since in a folder it overlooks all but .tar.gz and .zip.
    The second -v brings out all that pip would put in a log file.
    """
    archive, snapshot = f"/sdist/{source.path.name}", order.sdist.snapshot
    release = [f"{order.project}=={order.version}", "--no-binary", order.project, "--find-links", archive]
    command, *wanted = (
        pip_command(snapshot, archive, metadata_only)
        if snapshot
        else ["wheel", *release, "--wheel-dir", "/wheels"]
    )
    return [
        *(command, "-v", "--no-deps", *wanted, "--no-index", "--use-pep517"),
        *("--no-build-isolation", "--no-cache-dir", "--no-clean", "--disable-pip-version-check", "-v"),
    ]


def job_count(slot: Slot, options: BuildOptions) -> int:
    return options.jobs or max(1, min(slot.cores, slot.memory_mb // MEMORY_MB_PER_JOB))


def build_variables(target: Target, source: Source, recipe: Recipe, jobs: int) -> dict[str, str]:
    """A build's environment. The recipe's variables come last, and its options' folders after its own."""
    variables, options = dict(recipe.environment), recipe.options
    # The compiler's wrapper has this flag too, but a build may call a compiler by its whole path.
    if alignment := alignment_flags(target):
        variables["LDFLAGS"] = " ".join([*alignment, variables.get("LDFLAGS", "")]).strip()
    for name, folders in (
        ("CPATH", options.include_folders),
        ("LIBRARY_PATH", options.library_folders),
        ("PKG_CONFIG_PATH", options.pkg_config_folders),
    ):
        if folders:
            variables[name] = ":".join(filter(None, [variables.get(name), *folders]))
    return {
        "PATH": f"{WRAPPERS}:{SEARCH_PATH}",
        "TMPDIR": "/build/tmp",
        "COLUMNS": "200",
        "PYTHONUNBUFFERED": "1",
        "PYTHONHASHSEED": "0",
        "SOURCE_DATE_EPOCH": str(source.modified),
        "CCACHE_DIR": _COMPILER_CACHE,
        "CCACHE_MAXSIZE": "1G",
        # Direct mode would not notice a header that a repair has added since the last try.
        "CCACHE_NODIRECT": "1",
        "MAKEFLAGS": f"-j{jobs}",
        **dict.fromkeys(_JOB_VARIABLES, str(jobs)),
        **tool_variables(options),
        **variables,
    }


@frozen
class PipRun:
    folder: Path
    """A new folder for this run alone."""
    order: BuildOrder
    source: Source
    recipe: Recipe
    jobs: int
    metadata_only: bool
    """Whether pip stops once it has the metadata, and writes that as a report."""
    lasting_cache: Path | None = None
    """A compiler cache that outlives the job."""

    def prepare(
        self, root: Root, compiled: Path, requirements: Sequence[str], versions: Mapping[str, str]
    ) -> list[Mount]:
        for path in (self.folder / "build/farm", self.folder / "build/tmp", self.folder / "wheels", compiled):
            path.mkdir(parents=True, exist_ok=True)
        system, snapshot = self.source.build_system, self.order.sdist.snapshot
        options = self.recipe.options | _CACHEABLE if snapshot else self.recipe.options
        write_wrappers(self.folder / WRAPPERS[1:], root, options, self.jobs)
        subdirectory = PurePosixPath(snapshot.subdirectory if snapshot else "")
        plan = {
            "python": f"{ENVIRONMENT}/bin/python",
            "pip": site_packages(PIP_PREFIX, self.order.target),
            "backend": None if system.backend_path else system.backend.partition(":")[0],
            "requirements": requirements,
            "versions": versions,
            "config_settings": {k: v[0] if len(v) == 1 else v for k, v in self._config_settings.items()}
            or None,
            "jobs": self.jobs,
            "links": self.recipe.options.links,
            "regenerate_cython": options.regenerate_cython,
            "tree": SOURCE_FOLDER,
            "depth": len(subdirectory.parts),
            "source": str(SOURCE_FOLDER / subdirectory),
            "socket": "/build/farm/hooks",
            "wanted": f"/build/{_WANTED}",
        }
        (self.folder / PLAN[1:]).write_text(json.dumps(plan))
        return [
            SCRIPTS,
            _SHIMS,
            Mount(self.source.path.parent, "/sdist"),
            Mount(self.folder / "build", "/build", writable=True),
            Mount(self.folder / "wheels", "/wheels", writable=True),
            Mount(compiled, "/compiled", writable=True),
            *([Mount(self.lasting_cache, _COMPILER_CACHE, writable=True)] if self.lasting_cache else []),
            *([report_mount(self.folder.parent)] if self.metadata_only else []),
            *(fake_pi.mounts(self.folder.parent / "fake-pi") if self.recipe.options.as_pi else []),
        ]

    @property
    def _config_settings(self) -> Mapping[str, Sequence[str]]:
        return self.recipe.with_meson_options_set().config_settings

    def arguments(self) -> list[str]:
        settings = [f"{key}={value}" for key, values in self._config_settings.items() for value in values]
        return [
            *pip_arguments(self.order, self.source, self.metadata_only),
            *(f"--config-settings={each}" for each in settings),
        ]

    def command(self, python: str) -> list[str]:
        return [python, "-IS", f"{SCRIPTS.destination}/run_pip.py", PLAN, *self.arguments()]

    def wanted_requirements(self) -> tuple[str, ...]:
        """What the backend asked for, if the run stopped for lack of it."""
        path = self.folder / "build" / _WANTED
        try:
            if not stat.S_ISREG(path.lstat().st_mode):
                return ()
            with path.open("rb") as file:
                wanted = json.loads(file.read(MAX_READ_BYTES))
        except (OSError, ValueError, RecursionError):
            return ()
        return requirement_list(wanted, "The backend's list of build requirements")

    def wheels(self) -> tuple[Path, ...]:
        """The run's output. The sandbox is gone by now, so nothing can change between check and use."""
        folder = self.folder / "wheels"
        folder.chmod(0o700)
        found = []
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_file(follow_symlinks=False) or not entry.name.endswith(".whl"):
                    raise InvalidWheelError(
                        f"The build left {one_line(entry.name)}, which is a link, a special file or no wheel",
                        "Only a new release can mend that.",
                    )
                found.append(Path(entry.path))
                found[-1].chmod(0o644)
                if len(found) > MAX_WHEELS_PER_BUILD:
                    raise InvalidWheelError(f"The build left more than {MAX_WHEELS_PER_BUILD} wheels")
        if snapshot := self.order.sdist.snapshot:
            for wheel in found:
                drop_direct_references(wheel, snapshot.served, self.folder)
        return tuple(sorted(found))
