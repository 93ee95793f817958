"""Setting up an attempt's search: what the first try has, and where its repairs come from."""

from collections.abc import Callable, Iterator

from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.repair.changes import Change
from wheelfarm_slave.repair.debian import Suppliers
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.outcomes import Outcome
from wheelfarm_slave.repair.remedies import Repair, propose, remedies
from wheelfarm_slave.repair.search import Search
from wheelfarm_slave.roots.contents import FileIndex


def plan_search(attempt: Attempt, source: Source, announce: Callable[[str], None]) -> Search:
    hints = Hints(source)
    suppliers = Suppliers(FileIndex(attempt.roots), attempt.order.target.machine.triplet)

    def repairs(outcome: Outcome) -> Iterator[Repair]:
        proposed = propose(outcome, suppliers, hints)
        return (repair for repair in proposed if not _is_met(repair.change, outcome, attempt))

    return Search(Change.from_recipe(attempt.order.learned), _foreseen(attempt, hints), repairs, announce)


def _foreseen(attempt: Attempt, hints: Hints) -> Change:
    """What the sdist plainly needs. A Rust backend that finds no toolchain would try to download one."""
    toolchains = remedies()["missing-rust"] if hints.has_rust_backend else ()
    return next((each for each in toolchains if attempt.roots.apt.has(each.debian_packages[0])), Change())


def _is_met(change: Change, outcome: Outcome, attempt: Attempt) -> bool:
    """Whether a change only names Debian packages that the failed try had already."""
    if change != Change(debian_packages=change.debian_packages):
        return False
    added = {pin.partition("=")[0] for pin in outcome.debian_packages}
    return set(change.debian_packages) <= added | attempt.roots.build().packages.keys()
