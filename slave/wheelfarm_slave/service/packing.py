"""The process that a master starts on its own machine, to pack what a slave needs before its first build.

Its argument is the cache. It reads a `PackOrder` and prints a `PackReport`. No code of any project runs.
"""

import functools
import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from wheelfarm_common.model.builds import Snapshot, WheelFile
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.targets import Tarball
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.protocol.packs import KINDS, PackOrder, PackReport
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import Environments
from wheelfarm_slave.building.python_archive import fetch_python
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.building.source import BuildSystem
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.packaging import debian_packaging
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.packs import pack_entry
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.probe import check_sandbox

Step = Callable[[Roots, Downloads, PackOrder], None]


class _FarmWithNoWheels:
    """The farm's wheels come from slaves, and nothing that another slave made may go into a pack."""

    def progress(self, stage: str) -> None:
        pass

    def wheels(self, project: str) -> tuple[WheelFile, ...]:
        return ()

    def is_private(self, project: str) -> bool:
        return False

    def fetch(self, stored: WheelFile | Snapshot | Tarball, destination: Path) -> None:
        raise FileNotFoundError(stored.filename)


def _use_roots(roots: Roots, _downloads: Downloads, order: PackOrder) -> None:
    check_sandbox(order.target.architecture, roots.cache.path)
    roots.build()


def _use_pip_and_setuptools(roots: Roots, downloads: Downloads, order: PackOrder) -> None:
    _use_roots(roots, downloads, order)
    environments = Environments(roots, order.upstream, downloads, _FarmWithNoWheels())
    environments.pip()
    environments.prepare(BuildRequirements(BuildSystem().requires))


def _use_lists(roots: Roots, _downloads: Downloads, _order: PackOrder) -> None:
    """This needs no sandbox, so it also works in a container or a unit that forbids one."""
    roots.apt.package_lists()
    FileIndex(roots).files_of("")
    debian_packaging(roots, "")


def _pack_what_it_reads(order: PackOrder, folder: Path, step: Step) -> PackReport:
    new_view = functools.partial(Cache, folder, updated_to=order.updated_to)
    problems = []
    with (
        closing(Downloads(order.upstream)) as downloads,
        new_view(SlaveConfig.cache_limit_mb) as making,
        new_view() as reading,
    ):
        fetch = functools.partial(fetch_python, downloads, None)
        try:
            # The first run also reads what the entries are made from, such as the PC's own root.
            for cache in (making, reading):
                step(Roots(order.target, cache, fetch_tarball=fetch), downloads, order)
            packs = [pack_entry(making, content) for content in reading.in_use(KINDS)]
        except (FarmError, OSError) as error:
            packs = []
            problems.append(one_line(without_credentials(str(error))))
    return PackReport({str(file): pack for file, pack in packs}, tuple(problems))


def pack_for_slaves(order: PackOrder, cache: Path) -> PackReport:
    """One step's failure leaves the packs of the others."""
    steps = (_use_roots, _use_pip_and_setuptools, _use_lists)
    with ThreadPoolExecutor(len(steps)) as pool:
        reports = list(pool.map(functools.partial(_pack_what_it_reads, order, cache), steps))
    packs = {file: pack for report in reports for file, pack in report.packs.items()}
    return PackReport(packs, tuple({problem for report in reports for problem in report.problems}))


def main() -> None:
    packed = pack_for_slaves(from_json(PackOrder, json.load(sys.stdin)), Path(sys.argv[1]))
    print(json.dumps(to_json(packed)))


if __name__ == "__main__":
    main()
