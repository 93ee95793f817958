"""One attempt at a job: its log, its sdist and its deadline, and as many tries as the repair loop wants."""

import shlex
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import field, replace
from functools import cached_property, partial
from pathlib import Path

from wheelfarm_common import __version__
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.builds import BuildOrder, GivenWheel
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_slave.building.build_log import BuildLog
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import Environment, Environments
from wheelfarm_slave.building.errors import InvalidBuildSystemError
from wheelfarm_slave.building.native_build import NativeBuild
from wheelfarm_slave.building.newer_libraries import NewerLibraries, NewerLibrary
from wheelfarm_slave.building.own_sources import fetch_snapshot, project_in
from wheelfarm_slave.building.patches import patch_sdist
from wheelfarm_slave.building.pip_run import PipRun, build_variables, job_count
from wheelfarm_slave.building.python_archive import fetch_python
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.building.source import Source, fetch_sdist, inspect_sdist
from wheelfarm_slave.building.step_counts import CARGO_VARIABLES, StepCounter
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.roots.native_tools import Toolbox
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox import runner
from wheelfarm_slave.sandbox.host_programs import remove_tree, writing_to
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded, SandboxLimits
from wheelfarm_slave.sandbox.profile import Profile
from wheelfarm_slave.sandbox.runner import CommandResult

MAX_REQUIREMENT_ROUNDS = 5


@frozen
class Inputs:
    """All that can differ between two tries of one source, as the sandbox gets it."""

    debian_packages: dict[str, str] = field(default_factory=dict)
    """The version of each that the root has beyond every build's."""
    build_requirements: dict[str, str] = field(default_factory=dict)
    """The version of each, by its normalised name."""
    native_tools: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    options: BuildOptions = field(default_factory=BuildOptions)

    @property
    def pins(self) -> tuple[str, ...]:
        return tuple(f"{name}=={version}" for name, version in self.build_requirements.items())

    @property
    def added(self) -> tuple[str, ...]:
        return tuple(f"{name}={version}" for name, version in self.debian_packages.items())


@frozen
class PipResult:
    """The outcome of one try."""

    wheels: tuple[Path, ...]
    """In the workspace. Empty if the try failed."""
    log_start: int
    log_end: int
    exit_status: int
    exceeded: Exceeded | None
    inputs: Inputs
    seconds: float


@frozen
class Preparation:
    """All that a try runs on."""

    needed: BuildRequirements
    environment: Environment
    toolbox: Toolbox
    inputs: Inputs


class Attempt:
    """Use it in a `with` block. What it takes from the cache can't be evicted until that ends."""

    def __init__(self, order: BuildOrder, slot: Slot, *, metadata_only: bool = False) -> None:
        self.order = replace(order, recipe=order.recipe.with_variables_read())
        self._metadata_only = metadata_only
        self.slot = slot
        self.timings: dict[str, float] = {}
        self._deadline = time.monotonic() + (order.recipe.timeout or order.limits.timeout)
        self._source: Source | None = None
        self.source_sha256 = order.sdist.hashes.get("sha256", "")
        """Of the sdist before any patch. Where upstream gives none, it is known once that is fetched."""
        self._dynamic_requirements: tuple[str, ...] = ()
        self._runs = 0
        self.profile = Profile()
        self._resources = ExitStack()
        self.log = self._resources.enter_context(closing(BuildLog(slot.log, order.limits.log_bytes)))
        self._downloads = self._resources.enter_context(closing(Downloads(order.upstream)))
        cache = self._resources.enter_context(
            Cache(slot.cache, slot.cache_limit_mb, self._announce, order.updated_to)
        )
        self.roots = Roots(
            order.target, cache, self._announce, partial(fetch_python, self._downloads, slot.farm)
        )
        self.native = NativeBuild(self.roots, self._downloads)
        # Like a root, a library is made once for many jobs. So it has a whole build's time to itself.
        self._newer_libraries = NewerLibraries(
            self.roots, self.limits(), job_count(slot, BuildOptions()), self.log.note
        )
        self.environments = Environments(self.roots, order.upstream, self._downloads, slot.farm)

    def __enter__(self) -> "Attempt":
        order = self.order
        hashes = " ".join(f"{name}={digest}" for name, digest in order.sdist.hashes.items())
        self.log.note(
            f"building {order.project} {order.version}\n"
            f"slave: {self.slot.slave} (wheelfarm {__version__})\n"
            f"target: {order.target.name} (Python {order.target.python})\n"
            f"sdist: {one_line(f'{order.sdist.filename} {hashes}')}"
        )
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            if self.profile.seconds:
                self.log.note(self.profile.summary())

    def remaining(self) -> float:
        """Seconds until the timeout. Downloads and the making of roots are not the package's time."""
        return self._deadline - time.monotonic()

    def limits(self) -> SandboxLimits:
        limits = self.order.limits
        return SandboxLimits(self.remaining(), self.slot.memory_mb, limits.processes, limits.disk_mb)

    def sdist(self) -> Source:
        if self._source is None:
            with self.stage("download", is_charged=False):
                self.slot.farm.progress("downloading the sdist")
                folder, snapshot = self.slot.workspace / "sdist", self.order.sdist.snapshot
                if snapshot:
                    path = fetch_snapshot(snapshot, self.slot.farm, folder)
                else:
                    path = fetch_sdist(self.order, self._downloads, self.roots.cache, folder)
                if not self.source_sha256:
                    self.source_sha256 = hash_file(path)
                    self.log.note(f"sdist: sha256={self.source_sha256}")
                source = inspect_sdist(path, self.order.limits.disk_mb * 2**20)
                if patches := self.order.recipe.patches:
                    path = patch_sdist(source, patches, self.roots, self.limits(), self.log.note)
                    source = inspect_sdist(path, self.order.limits.disk_mb * 2**20)
                self._source = project_in(source, snapshot)
        return self._source

    def fetch_wheel(self, wheel: GivenWheel, folder: Path) -> Path:
        path = folder / Path(wheel.filename).name
        with self.stage("download", is_charged=False):
            self.slot.farm.progress("downloading the wheel")
            if wheel.imported:
                self.slot.farm.fetch(wheel.imported, path)
            else:
                self._downloads.file(wheel.url, wheel.hashes, path)
        return path

    def environment(self, needed: BuildRequirements) -> Environment:
        """Wheels as layers for any root's environment."""
        with self.stage("environment", is_charged=False):
            return self.environments.prepare(needed)

    def newer_libraries(self, recipe: Recipe) -> list[NewerLibrary]:
        with self.stage("root", is_charged=False):
            return self._newer_libraries.of(recipe.options.newer_libraries)

    def debian_packages(self, recipe: Recipe) -> tuple[str, ...]:
        """The recipe's, and those that its newer libraries rest on."""
        below = [
            name for each in self.newer_libraries(recipe) for name in (each.package, *each.debian_packages)
        ]
        return tuple(dict.fromkeys([*recipe.debian_packages, *below]))

    def prepare(self, recipe: Recipe, provided: Collection[str] = ()) -> Preparation:
        """Bring all that a try needs into the cache, without running any of the package's code."""
        source = self.sdist()
        requirements = (
            *source.build_system.requires,
            *recipe.build_requirements,
            *self._dynamic_requirements,
        )
        before = (self.order.released or source.modified) if recipe.period_tools else None
        needed = BuildRequirements(
            tuple(dict.fromkeys(requirements)), recipe.constraints, tuple(sorted(provided)), before
        )
        with self.stage("environment", is_charged=False):
            environment = self.environments.prepare(needed)
            pip = self.environments.pip()
        packages = self.debian_packages(recipe)
        on_top = [pip, *(each.layer for each in self.newer_libraries(recipe))]
        with self.stage("root", is_charged=False):
            root = self.roots.build([*packages, *environment.runtime_packages])
            toolbox = self.native.toolbox(root, environment, recipe.options)
        options = replace(recipe.options, jobs=job_count(self.slot, recipe.options), native_tools=None)
        inputs = Inputs(
            dict(root.added), dict(environment.versions), toolbox.native, recipe.environment, options
        )
        toolbox = replace(toolbox, root=toolbox.root.with_layers(*on_top))
        return Preparation(needed, environment, toolbox, inputs)

    def try_build(
        self, recipe: Recipe, *, provided: Collection[str] = (), mounts: Sequence[Mount] = ()
    ) -> PipResult:
        """Run `pip wheel` once on a clean source tree. Debian stands in for the `provided` requirements."""
        before = self.timings.get("build", 0)
        rounds = 0
        while rounds < MAX_REQUIREMENT_ROUNDS:
            prepared = self.prepare(recipe, provided)
            self._runs += 1
            run = PipRun(
                self.slot.workspace / f"try-{self._runs}",
                self.order,
                self.sdist(),
                recipe,
                job_count(self.slot, recipe.options),
                self._metadata_only,
                self._lasting_cache,
            )
            self._describe(run, prepared.toolbox, prepared.inputs.pins, prepared.inputs.added)
            start = self.log.position
            ending = self._run_pip(run, prepared, mounts)
            wanted = () if ending.exceeded else run.wanted_requirements()
            restart = None if ending.exceeded else self.native.heed_stop_request(run.folder / "build")
            remove_tree(run.folder / "build")
            if restart:
                self.log.note(restart)
                continue
            if not wanted:
                wheels = run.wheels() if ending == CommandResult(0) else ()
                end, seconds = self.log.position, self.timings["build"] - before
                return PipResult(
                    wheels, start, end, ending.exit_status, ending.exceeded, prepared.inputs, seconds
                )
            self.log.note(f"the backend also asks for: {one_line(', '.join(wanted))}")
            self._dynamic_requirements += wanted
            rounds += 1
        raise InvalidBuildSystemError(
            "The build backend asks for new requirements each time", "Only a new release can mend that."
        )

    @cached_property
    def _lasting_cache(self) -> Path | None:
        """An own source is the operator's code, and may leave objects for its next build. No sdist may."""
        order, cache = self.order, self.roots.cache
        if order.sdist.snapshot is None or self._metadata_only or order.recipe.options.lasting_cache is False:
            return None
        # ccache would notice a new gcc, but not a new assembler or cc1 behind it.
        compilers = dict(self.roots.build().packages)
        key = cache_key(order.project, to_json(order.target), compilers)
        folder = cache.entry("compiler-caches", key, lambda _: None)
        self._resources.callback(cache.measure_again, folder)
        return folder

    def _describe(self, run: PipRun, toolbox: Toolbox, pins: Sequence[str], added: Sequence[str]) -> None:
        self.log.note(f"build requirements: {' '.join(pins) or 'none'}")
        if added:
            self.log.note(f"Debian packages: {' '.join(added)}")
        if toolbox.remark:
            self.log.note(toolbox.remark)
        self.log.note(f"running: pip {shlex.join(run.arguments())}")

    def mounts_for(self, run: PipRun, prepared: Preparation) -> list[Mount]:
        """Write the run's folders."""
        workspace, needed = self.slot.workspace, prepared.needed.requirements
        with writing_to(workspace):
            return run.prepare(
                prepared.toolbox.root, workspace / "compiled", needed, prepared.environment.versions
            )

    def variables_for(self, run: PipRun, prepared: Preparation) -> dict[str, str]:
        recipe = Recipe(environment=CARGO_VARIABLES | self.native.variables(prepared.toolbox)) | run.recipe
        return build_variables(self.order.target, run.source, recipe, run.jobs)

    def _run_pip(self, run: PipRun, prepared: Preparation, mounts: Sequence[Mount]) -> CommandResult:
        self.slot.farm.progress("building")
        own = self.mounts_for(run, prepared)
        counter = StepCounter(self.log.write, self.slot.farm.progress)
        with self.stage("build", is_charged=True):
            ending = runner.run(
                prepared.toolbox.root,
                run.command(prepared.toolbox.python),
                output=counter.write,
                mounts=[*own, *mounts],
                environment=self.variables_for(run, prepared),
                directory="/build",
                limits=self.limits(),
                scratch=self.slot.workspace,
                profile=self.profile,
            )
        counter.flush()
        self.log.flush()
        if ending.exceeded:
            self.log.note(f"the build was stopped: it passed its limit of {ending.exceeded}")
        return ending

    def _announce(self, text: str) -> None:
        self.slot.farm.progress(text)
        self.log.note(text)

    @contextmanager
    def stage(self, name: str, *, is_charged: bool) -> Iterator[None]:
        """Time a part of the attempt. Only one that is charged counts towards the timeout."""
        started = time.monotonic()
        try:
            yield
        finally:
            elapsed = time.monotonic() - started
            self.timings[name] = self.timings.get(name, 0) + elapsed
            if not is_charged:
                self._deadline += elapsed
