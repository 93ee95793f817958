"""The share of wheels that two farms, with separate homes and caches, build bit for bit alike.

    python -m benchmarks.reproducibility [--target T] [--caches FIRST SECOND] [NAME==VERSION ...]

It builds the releases of `builds` and `near-native`. The second farm has one core, and another umask, time
zone and language.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from benchmarks.builds import RELEASES
from benchmarks.figures import show
from benchmarks.near_native import KINDS
from tests.support.commands import wheelfarm
from wheelfarm_master.audits.comparing import differences
from wheelfarm_master.config.loading import load_settings

GOAL = 0.98
OTHER_VARIABLES = {"TZ": "Pacific/Auckland", "LANG": "de_DE.UTF-8"}


def build(folder, cache, specs, target, variables=None, **options):
    """Each release's wheel, which the farm at `folder` builds with no recipe. None where that fails."""
    environment = {"WHEELFARM_HOME": str(folder / "home"), "WHEELFARM_CACHE": str(cache), **(variables or {})}
    arguments = ["build", *specs, "--force", "--target", target, "--out", folder / "wheels", "--json"]
    results = json.loads(wheelfarm(environment, *arguments, status=None, timeout=None, **options).stdout)
    return {
        f"{each['name']}=={each['version']}": folder / "wheels" / each["wheels"][0]
        if each["wheels"]
        else None
        for each in results
    }


def compare(release, first, second):
    """Print the release's line. Gives whether its wheels are the same, or None if neither farm built it."""
    if first is None or second is None:
        print(f"{release:28} did not build in {'one farm' if first or second else 'either farm'}")
        return False if first or second else None
    is_same = first.read_bytes() == second.read_bytes()
    print(f"{release:28} {'same' if is_same else '; '.join(differences(first, second)[:5])}")
    return is_same


def main():
    everything = list(dict.fromkeys([*RELEASES, *(spec for spec, _ in KINDS.values())]))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="*", metavar="NAME==VERSION", default=everything)
    parser.add_argument("--target", default="bookworm-armv7l")
    parser.add_argument("--caches", nargs=2, type=Path, help="default: the usual one, and an empty one")
    parser.add_argument("--keep", type=Path, help="a folder for the homes and the wheels, which then stay")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        caches = arguments.caches or [load_settings().cache, Path(scratch, "cache")]
        folder = arguments.keep or Path(scratch)
        wanted = (arguments.releases, arguments.target)
        first = build(folder / "first", caches[0], *wanted)
        one_core = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
        second = build(
            folder / "the-second", caches[1], *wanted, OTHER_VARIABLES, prefix=one_core, umask=0o077
        )
        verdicts = [compare(release, first[release], second.get(release)) for release in first]
    same, built = verdicts.count(True), len(verdicts) - verdicts.count(None)
    share = same / max(built, 1)
    show(f"the same bytes: {same} of {built} releases", f"{share:.0%}", f"at least {GOAL:.0%}", share >= GOAL)


if __name__ == "__main__":
    main()
