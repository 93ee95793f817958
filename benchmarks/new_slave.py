"""What an empty cache costs a slave, in its own processor time, up to its first C extension.

    python -m benchmarks.new_slave

The baseline is a slave that makes its roots and lists itself. The target is this machine's own, as a Pi's is.
"""

import resource
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import show
from benchmarks.scratch_farm import master_process, scratch_farm
from tests.support.commands import running, wheelfarm
from tests.support.slaves import enrol
from tests.support.slots import NATIVE
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_master.config.settings import configured_index

# bubblewrap does not wait for a sandbox's first process, whose time would then count for nobody.
_ADOPT_ORPHANS = """
import contextlib, ctypes, os, signal, subprocess, sys
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
slave = subprocess.Popen(sys.argv[1:])
signal.signal(signal.SIGTERM, lambda *_: slave.terminate())
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
"""


def _seconds_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _slaves_seconds(environment: dict[str, str], config: SlaveConfig, folder: Path, spec: str) -> float:
    """From its start until it has built the release."""
    file = folder / "slave.toml"
    file.write_text(config.as_toml())
    cache = {"WHEELFARM_CACHE": str(folder / "cache")}
    prefix = [sys.executable, "-c", _ADOPT_ORPHANS]
    with running(cache, "--config", file, program="wheelfarm-slave", prefix=prefix, echo=False):
        wheelfarm(environment, "add", "--force", "--wait", "--target", NATIVE.name, spec, timeout=3600)
        before = _seconds_of_ended_children()
    return _seconds_of_ended_children() - before


def main() -> None:
    with (
        scratch_farm(WHEELFARM_UPSTREAM=configured_index()) as (farm, environment),
        master_process(environment),
        tempfile.TemporaryDirectory() as first,
        tempfile.TemporaryDirectory() as second,
    ):
        on_its_own = enrol(farm, "alone", farm.settings.listen, roots_from_master=False)
        with_packs = enrol(farm, "helped", farm.settings.listen, roots_from_master=True)
        helped = _slaves_seconds(environment, with_packs, Path(first), "spidev==3.8")
        build = _slaves_seconds(environment, with_packs, Path(first), "spidev==3.7")
        alone = _slaves_seconds(environment, on_its_own, Path(second), "spidev==3.6")
    show("a slave's start and one build, with a full cache", f"{build:.1f} s", "")
    show("  and more for making its own roots and lists", f"{alone - build:.1f} s", "the baseline")
    ratio = (alone - build) / (helped - build)
    show(
        "  or for taking the master's",
        f"{helped - build:.1f} s",
        f"{ratio:.1f}x less; at least 5x",
        ratio >= 5,
    )


if __name__ == "__main__":
    main()
