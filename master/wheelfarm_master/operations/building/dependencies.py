"""Building a manifest with all that it depends on: resolve, build what has no wheel, and resolve again."""

from collections import Counter
from collections.abc import Callable, Sequence

from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.manifests.manifest import Refusal
from wheelfarm_master.manifests.resolver import Resolution, resolve
from wheelfarm_master.operations.building.offers import TargetOffers
from wheelfarm_master.operations.building.orders import Order
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.background import Background

MAX_BUILDS_PER_PROJECT = 8
"""Backtracking costs a build for each release that it looks at."""

# pip too moves on from these, and from no other failure.
_WRONG_CANDIDATE = (Reason.METADATA_MISMATCH, Reason.UNSUPPORTED_PYTHON)
_MAX_PASSED_OVER = 2

_Release = tuple[NormalizedName, Version]


def order_with_dependencies(
    order: Order, wait: Callable[[Sequence[JobResult]], list[JobResult]]
) -> list[JobResult]:
    """Each round queues all that it can, on every target. `wait` may also return the jobs unfinished."""
    searches = [_Search(order, target) for target in order.manifest.targets]
    going = searches
    while going:
        asked = [(search, *placed) for search in going for placed in search.queue_next()]
        ended = wait([result for _, _, result in asked])
        taught = {
            search for (search, each, _), end in zip(asked, ended, strict=True) if search.learn(each, end)
        }
        # A search whose round taught it nothing may still have chosen releases that nobody has placed.
        going = [search for search in going if search in taught or search.has_unplaced]
    return [result for search in searches for result in search.results()]


class _Search:
    """The way to one target's set of releases."""

    def __init__(self, order: Order, target: Target) -> None:
        self._order = order
        self._target = target
        self._forced = {want.name for want in order.manifest.wants[target.name] if order.forced}
        self._tried: dict[_Release, JobResult] = {}
        self._builds = Counter[str]()
        self._passed_over: set[_Release] = set()
        self._exhausted: set[NormalizedName] = set()
        self._resolution = Resolution()

    @property
    def has_unplaced(self) -> bool:
        return any(each not in self._tried for each in self._resolution.releases)

    def queue_next(self) -> list[tuple[_Release, JobResult]]:
        """Resolve, and return the jobs that may yet change the choice.

        First come the releases that must be built before their dependencies are known. Once there are none,
        all others are placed too, since a job may be running or due for a release that has a wheel.
        """
        order, named = self._order, {want.name for want in self._order.manifest.wants[self._target.name]}
        offers = TargetOffers(
            order.sources,
            self._target,
            self._forced,
            self._passed_over,
            self._exhausted,
            named,
            order.manifest.locked_digests,
        )
        self._resolution = order.resolutions[self._target.name] = resolve(
            order.manifest, self._target, offers
        )
        unplaced = [each for each in sorted(self._resolution.releases) if each not in self._tried]
        if unknown := [each for each in unplaced if offers.dependencies(*each) is None]:
            return self._queue_all(unknown)
        self._tried.update(self._queue_all(unplaced))
        return [(each, self._tried[each]) for each in unplaced if not self._tried[each].state.is_final]

    def _queue_all(self, releases: Sequence[_Release]) -> list[tuple[_Release, JobResult]]:
        """Side by side, since placing a release may download its wheel to examine it."""
        return list(zip(releases, Background(self._queue).map(releases), strict=True))

    def _queue(self, release: _Release) -> JobResult:
        return self._order.place_release(*release, self._target, forced=release[0] in self._forced)

    def learn(self, release: _Release, result: JobResult) -> bool:
        """Whether the result may change the resolution."""
        name = release[0]
        self._tried[release] = result
        self._builds[name] += 1
        if result.wheels and self._builds[name] >= MAX_BUILDS_PER_PROJECT:
            self._exhausted.add(name)
            self._order.notes.append(
                f"No more than {MAX_BUILDS_PER_PROJECT} releases of {name} are built to find one that fits."
                " To try an older one, pin it."
            )
        if result.reason in _WRONG_CANDIDATE:
            if sum(each == name for each, _ in self._passed_over) < _MAX_PASSED_OVER:
                self._passed_over.add(release)
            else:
                # The older ones are no better, so it is the newest one's failure that gets reported.
                self._passed_over = {each for each in self._passed_over if each[0] != name}
            return True
        return result.state in (State.BUILT, State.UPSTREAM)

    def results(self) -> list[JobResult]:
        resolution, order = self._resolution, self._order
        known = {each.message: each for each in order.refusals}
        for problem in resolution.problems:
            targets = known[problem].targets if problem in known else ()
            known[problem] = Refusal(problem, targets=(*targets, self._target.name))
        order.refusals = list(known.values())
        results = [self._tried[each] for each in resolution.releases]
        order.note_outages(name for name, _ in resolution.releases)
        for name, why in resolution.unmet.items():
            if isinstance(why, FarmError):
                results.append(order.unreachable(name, self._target, why))
            else:
                results.append(order.unmatched(name, self._target, why))
        return sorted(results, key=lambda result: result.name)
