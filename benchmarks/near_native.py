"""The time of a build for ARM over the time of the same build for this PC, for each kind of project.

    python -m benchmarks.near_native [--target T]... [--kind K]... [--compare] [NAME==VERSION ...]
    python -m benchmarks.near_native --share numpy==2.2.6

Layers are warm, there is no compiler cache, and verification is included. Processor time is that of the slave
and all that it starts. Unlike wall time, it says something on a busy machine too.
"""

import argparse
import ctypes
import itertools
import os
import shutil
import statistics
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.builds import difference
from benchmarks.figures import show
from benchmarks.repairs import Run
from tests.support.slots import NATIVE, make_slot
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.protocol.tasks import BuildTask
from wheelfarm_master.config.loading import load_settings
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.pipeline import prefetch, run_task

DBUS = Recipe(debian_packages=("libdbus-1-dev", "libglib2.0-dev"))
RUST = Recipe(debian_packages=("cargo-web", "rustc-web"), environment={"CARGO_NET_OFFLINE": "true"})
KINDS = {
    "c": ("bitarray==2.9.2", Recipe()),
    "c++": ("ujson==5.10.0", Recipe()),
    "cython": ("cymem==2.0.11", Recipe()),
    "cffi": ("cmarkgfm==2024.11.20", Recipe()),
    "autotools": ("dbus-python==1.2.18", DBUS),
    "cmake": ("deflate==0.7.0", Recipe()),
    "meson": ("dbus-python==1.4.0", DBUS),
    "maturin": ("rpds-py==0.22.3", RUST),
    "setuptools-rust": ("bcrypt==4.2.1", RUST),
}
"""A release of each kind, with the recipe that spares it a repair."""
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Timing:
    wall: float
    processor: float
    wheel: Path
    log: Path


def processor_seconds():
    """Of this process and its descendants. A sandbox outlives its parent, and is reaped here."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(os.times()[:4])


def timed_build(run, order):
    """Build until nothing had to be made, fetched or repaired on the way."""
    prefetch(
        BuildTask(order),
        make_slot(Path(tempfile.mkdtemp(dir=run.folder)), cache=run.settings.cache, farm=run.farm),
    )
    run.farm.stages.clear()
    for _ in range(3):
        folder = Path(tempfile.mkdtemp(dir=run.folder))
        slot = make_slot(folder, cache=run.settings.cache, farm=run.farm, cores=os.cpu_count())
        wall, processor = time.monotonic(), processor_seconds()
        report = run_task(BuildTask(order), slot)
        wall, processor = time.monotonic() - wall, processor_seconds() - processor
        shutil.rmtree(slot.workspace, ignore_errors=True)
        if run.logs:
            suffix = "-emulated" if order.recipe.options.native_tools is False else ""
            shutil.copy(
                slot.log, run.logs / f"{order.project}-{order.version}-{order.target.name}{suffix}.log"
            )
        if report.diagnosis:
            raise SystemExit(
                f"{order.project} did not build for {order.target.name}: {report.diagnosis.summary}"
            )
        for need in report.needs:
            run.build(run.order(need)[0])
        is_warm = "wheelfarm: Try 2" not in slot.log.read_text() and not any(
            map(is_preparation, slot.farm.stages)
        )
        slot.farm.stages.clear()
        if report.wheels and (is_warm or order.recipe.options.native_tools is False):
            return Timing(wall, processor, slot.output / report.wheels[0].filename, slot.log)
        order = replace(order, learned=report.learned)
    raise SystemExit(f"{order.project} needs more than one try for {order.target.name} each time")


def is_preparation(stage):
    return stage.startswith(("making", "fetching", "setting up", "waiting", "installing"))


def order_for(run, spec, recipe):
    return replace(run.order(spec)[0], recipe=recipe)


def measure(run, kind, order, baseline, should_compare):
    """Print one release's line and its profile. Gives the ratios of wall time and of processor time."""
    timing = timed_build(run, order)
    verdict = ""
    if should_compare:
        emulated = timed_build(
            run, replace(order, recipe=order.recipe | Recipe(options=BuildOptions(native_tools=False)))
        )
        verdict = f"{difference(timing.wheel, emulated.wheel)} (emulated: {emulated.processor:.0f} s)"
    ratios = timing.wall / baseline.wall, timing.processor / baseline.processor
    print(
        f"{kind:16}{order.target.name:18}{baseline.wall:6.1f} s {timing.wall:6.1f} s {ratios[0]:5.2f}x"
        f"{baseline.processor:8.1f} s {timing.processor:6.1f} s {ratios[1]:5.2f}x  {verdict}"
    )
    for line in timing.log.read_text().splitlines()[-3:]:
        if "emulated" in line:
            print(f"    {line.partition('wheelfarm: ')[2].strip()}", flush=True)
    return ratios


def print_share(run, spec):
    """For a release that compiles other code for the PC, and so has no baseline. It is built once."""
    order = run.order(spec)[0]
    slot = make_slot(Path(tempfile.mkdtemp(dir=run.folder)), cache=run.settings.cache, cores=os.cpu_count())
    with Attempt(order, slot) as attempt:
        wheels = attempt.try_build(Recipe()).wheels
    if run.logs:
        shutil.copy(slot.log, run.logs / f"{order.project}-{order.version}-{order.target.name}.log")
    if not wheels:
        raise SystemExit(f"{order.project} did not build for {order.target.name}")
    print(attempt.profile.summary())
    programs = attempt.profile.by_program()
    share = (
        sum(seconds for program, seconds in programs.items() if program.is_emulated) / attempt.profile.seconds
    )
    show(f"{spec} on {order.target.name}, share emulated", f"{share:.1%}", "at most 5%", share <= 0.05)


def print_figures(target, ratios):
    mean_goal, worst_goal = (1.15, 1.3) if target == "bookworm-armv7l" else (1.5, 2)
    for what, values in zip(("wall", "processor"), zip(*ratios, strict=True), strict=True):
        mean, worst = statistics.geometric_mean(values), max(values)
        show(
            f"{target}, {what} time, geometric mean",
            f"{mean:.2f}x",
            f"at most {mean_goal}x",
            mean <= mean_goal,
        )
        show(
            f"{target}, {what} time, worst kind",
            f"{worst:.2f}x",
            f"at most {worst_goal}x",
            worst <= worst_goal,
        )


def main():
    targets = load_settings().targets
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="*", metavar="NAME==VERSION", help="in place of the kinds")
    parser.add_argument("--target", action="append", choices=targets, help="default: bookworm-armv7l")
    parser.add_argument("--kind", action="append", choices=KINDS, help="default: all")
    parser.add_argument(
        "--compare", action="store_true", help="compare each wheel with a wholly emulated one"
    )
    parser.add_argument("--share", action="store_true", help="give only the releases' emulated share")
    parser.add_argument("--logs", type=Path, help="a folder to keep each build's log in")
    arguments = parser.parse_args()
    kinds = {spec: (spec, Recipe()) for spec in arguments.releases} or {
        kind: KINDS[kind] for kind in arguments.kind or KINDS
    }
    if arguments.logs:
        arguments.logs.mkdir(parents=True, exist_ok=True)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as folder:
        native = Run(NATIVE, folder, arguments.logs)
        names = arguments.target or ["bookworm-armv7l"]
        runs = {name: Run(targets[name], folder, arguments.logs) for name in names}
        if arguments.share:
            for run, (spec, _) in itertools.product(runs.values(), kinds.values()):
                print_share(run, spec)
            return
        ratios = {name: [] for name in names}
        print(f"{'kind':16}{'target':18}{'wall: PC, ARM, ratio':>24}{'processor: PC, ARM, ratio':>26}  wheel")
        for kind, (spec, recipe) in kinds.items():
            baseline = timed_build(native, order_for(native, spec, recipe))
            for name, run in runs.items():
                order = order_for(run, spec, recipe)
                ratios[name].append(measure(run, kind, order, baseline, arguments.compare))
        for name in names:
            print_figures(name, ratios[name])


if __name__ == "__main__":
    main()
