"""How `add -r FILE --with-deps` grows with the number of pins: python -m benchmarks.resolution [FEW MANY]

Each project has a wheel, and depends on the next three. One in ten is left unpinned, and one pair of
requirements needs backtracking. The cost is processor time, without the command's start.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import show
from benchmarks.scratch_farm import TARGET, scratch_farm
from tests.support.commands import wheelfarm_json
from tests.support.offers import Index
from tests.support.upstream import MockUpstream
from tests.support.wheels import make_wheel
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.requirements import MAX_REQUIREMENTS
from wheelfarm_master.manifests.resolver import resolve


def requirements(count):
    """The lines of a requirements file, and each release with its dependencies."""
    numbers = range(count - 2)
    releases = {"app 2": ["lib>=2"], "app 1": ["lib"], "lib 1": [], "lib 2": []}
    releases |= {f"p{each} 1": [f"p{other}>=1" for other in numbers[each + 1 : each + 4]] for each in numbers}
    lines = ["app", "lib<2", *(f"p{each}" if each % 10 == 9 else f"p{each}==1" for each in numbers)]
    return lines, releases


def resolver_seconds(count):
    """The resolver alone, on releases in memory."""
    (lines, releases), target = requirements(count), BUILT_IN_TARGETS[TARGET]
    manifest, index, started = ManifestDraft([target]), Index(releases), time.process_time()
    for number, line in enumerate(lines):
        manifest.add(line, f"pins.txt:{number}")
    assert len(resolve(manifest.finish(), target, index).releases) == count
    return time.process_time() - started


def command_seconds(count):
    """The whole command, with the mock upstream and a real database."""
    with (
        tempfile.TemporaryDirectory() as folder,
        MockUpstream() as upstream,
        scratch_farm(WHEELFARM_UPSTREAM=upstream.url) as (_, environment),
    ):
        (lines, releases), pins = requirements(count), Path(folder, "pins.txt")
        pins.write_text("\n".join(lines))
        for release, needs in releases.items():
            upstream.add(make_wheel(folder, *release.split(), dependencies=needs))
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        results = wheelfarm_json(environment, "add", "-r", pins, "--with-deps", timeout=None)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert [result["state"] for result in results] == ["upstream"] * count
        return sum(after[:2]) - sum(before[:2])


def compare(what, seconds_for, few, many):
    costs = [seconds_for(count) / count for count in (few, many)]
    for count, cost in zip((few, many), costs, strict=True):
        show(f"{what}: each of {count:,} requirements", f"{cost * 1000:.2f} ms", "")
    ratio = costs[1] / costs[0]
    return show(f"{what}: {many:,} against {few:,}, for each", f"{ratio:.2f}x", "at most 1.5x", ratio <= 1.5)


def main():
    few, many = map(int, sys.argv[1:] or (1000, MAX_REQUIREMENTS))
    resolver = compare("resolver", resolver_seconds, 1000, MAX_REQUIREMENTS)
    start = command_seconds(2)
    return compare("command", lambda count: command_seconds(count) - start, few, many) and resolver


if __name__ == "__main__":
    sys.exit(not main())
