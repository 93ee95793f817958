"""How `add -r FILE --with-deps` grows with the number of pins: python -m benchmarks.resolution [FEW MANY]

Each project has a wheel, and depends on the next three. One in ten is left unpinned, and one pair of
requirements needs backtracking. The cost is the command's processor time, without its start.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import show
from benchmarks.scratch_farm import scratch_farm
from tests.support.commands import wheelfarm_json
from tests.support.upstream import MockUpstream
from tests.support.wheels import make_wheel
from wheelfarm_master.manifests.requirements import MAX_REQUIREMENTS


def publish(upstream, folder, count):
    """The lines of a requirements file."""

    def add(name, version, *needs):
        upstream.add(make_wheel(folder, name, version, dependencies=needs))

    add("app", "2", "lib>=2")
    add("app", "1", "lib")
    add("lib", "1")
    add("lib", "2")
    numbers = range(count - 2)
    for number in numbers:
        add(f"p{number}", "1", *(f"p{other}>=1" for other in numbers[number + 1 : number + 4]))
    return ["app", "lib<2", *(f"p{number}" if number % 10 == 9 else f"p{number}==1" for number in numbers)]


def measure(count):
    """The command's processor time and wall time, in seconds."""
    with (
        tempfile.TemporaryDirectory() as folder,
        MockUpstream() as upstream,
        scratch_farm(WHEELFARM_UPSTREAM=upstream.url) as (_, environment),
    ):
        pins = Path(folder, "pins.txt")
        pins.write_text("\n".join(publish(upstream, folder, count)))
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        results = wheelfarm_json(environment, "add", "-r", pins, "--with-deps", timeout=None)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert [result["state"] for result in results] == ["upstream"] * count
        return sum(after[:2]) - sum(before[:2]), time.monotonic() - started


def main():
    few, many = map(int, sys.argv[1:] or (1000, MAX_REQUIREMENTS))
    start = measure(2)[0]
    costs = []
    for count in (few, many):
        seconds, elapsed = measure(count)
        costs.append((seconds - start) / count)
        show(
            f"{count:,} requirements: processor time for each",
            f"{costs[-1] * 1000:.1f} ms",
            f"{elapsed:.0f} s in all",
        )
    ratio = costs[1] / costs[0]
    return show(f"each of {many:,} against each of {few:,}", f"{ratio:.2f}x", "at most 1.5x", ratio <= 1.5)


if __name__ == "__main__":
    sys.exit(not main())
