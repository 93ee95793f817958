"""The time of a farm build, warm and with verification, against plain `pip wheel` in the same root.

    python -m benchmarks.builds [--target T] [--cold] [NAME==VERSION ...]

The baseline is the same pip with its own isolated environment, wholly in the target's Python and compilers.
It has the network, so name only releases that you trust. Each pair of wheels is compared as well.
"""

import argparse
import io
import os
import statistics
import tempfile
import time
import zipfile
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from benchmarks.figures import show
from benchmarks.repairs import Run
from tests.support.slots import make_slot
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_common.protocol.tasks import BuildTask
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.environments import PIP_PREFIX
from wheelfarm_slave.building.installation import site_packages
from wheelfarm_slave.building.wrappers import alignment_flags
from wheelfarm_slave.device import network_access
from wheelfarm_slave.pipeline import run_task
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.runner import capture

RELEASES = (
    *(
        "sparkflow==0.4.2",
        "dist-keras==0.2.1",
        "pynvrtc==9.0",
        "kernel-tuner==0.4.1",
        "kfp-server-api==1.8.0",
    ),
    *("docopt==0.6.2", "wget==3.2", "tomli==2.0.1", "iniconfig==2.0.0", "crashtest==0.4.1"),
    *(
        "jaraco.classes==3.4.0",
        "antlerinator==1!3.0.1",
        "RPi.GPIO==0.7.1",
        "spidev==3.8",
        "MarkupSafe==2.1.5",
    ),
    *(
        "crcmod==1.7",
        "psutil==5.9.5",
        "bitarray==2.9.2",
        "regex==2024.11.6",
        "ujson==5.10.0",
        "cymem==2.0.11",
    ),
)
GOAL = 10


def new_slot(folder, cache):
    return make_slot(Path(tempfile.mkdtemp(dir=folder)), cache=cache, cores=os.cpu_count())


def farm_build(order, slot):
    """The seconds that it took, and the wheel."""
    started = time.monotonic()
    report = run_task(BuildTask(order), slot)
    seconds = time.monotonic() - started
    if not report.wheels:
        raise SystemExit(f"{order.project} did not build: {report.diagnosis or report.needs}")
    return seconds, slot.output / report.wheels[0].filename


def plain_build(order, slot):
    """The same for pip alone."""
    mounts, environment = network_access()
    environment |= {"PIP_INDEX_URL": order.upstream, "LDFLAGS": " ".join(alignment_flags(order.target))}
    pip = ["/usr/bin/python3", f"{site_packages(PIP_PREFIX, order.target)}/pip"]
    arguments = [
        "wheel",
        "-v",
        "--no-deps",
        f"{order.project}=={order.version}",
        "--no-binary",
        order.project,
    ]
    with Attempt(order, slot) as attempt:
        root = attempt.roots.build().with_layers(attempt.environments.pip())
        started = time.monotonic()
        ending, output = capture(
            root,
            [*pip, *arguments],
            mounts=[*mounts, Mount(slot.output, "/wheels", writable=True)],
            environment=environment,
            directory="/wheels",
            network=True,
        )
        seconds = time.monotonic() - started
    if ending.exit_status:
        raise SystemExit(f"Plain pip did not build {order.project}:\n{output[-2000:]}")
    return seconds, next(slot.output.glob("*.whl"))


def essence(wheel):
    """A wheel's files. Of a binary, the part that is loaded: debug information holds pip's random path."""
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/RECORD")}
    for name, content in files.items():
        if content.startswith(b"\x7fELF"):
            files[name] = [
                section.data()
                for section in ELFFile(io.BytesIO(content)).iter_sections()
                if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOTE"
            ]
    return files


def difference(one, other):
    """How two wheels differ, or `same`."""
    if one.name != other.name:
        return f"is named {one.name}, not {other.name}"
    ours, theirs = essence(one), essence(other)
    differing = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
    return f"differs in {', '.join(differing)}" if differing else "same"


def compare(order, folder, cache):
    """Print one release's line, and return its speed-up."""
    farm_build(order, new_slot(folder, cache))
    farm_seconds, farm_wheel = farm_build(order, new_slot(folder, cache))
    plain_seconds, plain_wheel = plain_build(order, new_slot(folder, cache))
    verdict = difference(farm_wheel, plain_wheel)
    ratio = plain_seconds / farm_seconds
    release = f"{order.project} {order.version}"
    print(f"{release:26} {plain_seconds:7.1f} s {farm_seconds:6.1f} s {ratio:6.1f}x  {verdict}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="*", metavar="NAME==VERSION", default=RELEASES)
    parser.add_argument("--target", choices=BUILT_IN_TARGETS, default="bookworm-armv7l")
    parser.add_argument(
        "--cold", action="store_true", help="time only the first release, from an empty cache"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = Run(BUILT_IN_TARGETS[arguments.target], folder, logs=None)
        orders = (run.order(spec)[0] for spec in arguments.releases)
        if arguments.cold:
            seconds, wheel = farm_build(next(orders), new_slot(folder, Path(folder, "cache")))
            show(f"an empty cache to {wheel.name}", f"{seconds:.0f} s", "")
            return
        print(f"{'release':26} {'plain pip':>9} {'farm':>8} {'ratio':>7}  wheel")
        mean = statistics.geometric_mean([compare(order, folder, run.settings.cache) for order in orders])
        show("builds against plain pip, geometric mean", f"{mean:.1f}x", f"at least {GOAL}x", mean >= GOAL)


if __name__ == "__main__":
    main()
