"""Building a manifest with all that it depends on: resolve, build what has no wheel, and resolve again."""

from collections.abc import Callable, Sequence

from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.manifests.resolver import Resolution, resolve
from wheelfarm_master.operations.building.offers import TargetOffers
from wheelfarm_master.operations.building.orders import Order
from wheelfarm_master.queue.results import JobResult

MAX_BUILDS_PER_PROJECT = 8
"""Backtracking costs a build for each release that it looks at."""

# pip too moves on from these, and from no other failure.
_WRONG_CANDIDATE = (Reason.METADATA_MISMATCH, Reason.UNSUPPORTED_PYTHON)
_MAX_PASSED_OVER = 2

_Release = tuple[NormalizedName, Version]


def order_with_dependencies(
    order: Order, wait: Callable[[Sequence[JobResult]], list[JobResult]]
) -> list[JobResult]:
    """Each round queues all that it can, on every target. With a `wait` that doesn't, there is one round."""
    searches = [_Search(order, target) for target in order.manifest.targets]
    going = searches
    while going:
        asked = [(search, release) for search in going for release in search.resolve()]
        ended = wait([search.queue(release) for search, release in asked])
        taught = [search for (search, each), end in zip(asked, ended, strict=True) if search.learn(each, end)]
        going = list(dict.fromkeys(taught))
    return [result for search in searches for result in search.results()]


class _Search:
    """The way to one target's set of releases."""

    def __init__(self, order: Order, target: Target) -> None:
        self._order = order
        self._target = target
        self._forced = {want.name for want in order.manifest.wants[target.name] if order.forced}
        self._tried: dict[_Release, JobResult] = {}
        self._passed_over: set[_Release] = set()
        self._exhausted: set[NormalizedName] = set()
        self._resolution = Resolution({}, {}, [])

    def resolve(self) -> list[_Release]:
        """The chosen releases that must be built before their dependencies are known."""
        offers = TargetOffers(
            self._order.sources, self._target, self._forced, self._passed_over, self._exhausted
        )
        self._resolution = resolve(self._order.manifest, self._target, offers)
        chosen = sorted(self._resolution.chosen.items())
        return [each for each in chosen if each not in self._tried and offers.dependencies(*each) is None]

    def queue(self, release: _Release) -> JobResult:
        return self._order.place_release(*release, self._target, forced=release[0] in self._forced)

    def learn(self, release: _Release, result: JobResult) -> bool:
        """Whether the result may change the resolution."""
        name = release[0]
        self._tried[release] = result
        if result.wheels and sum(each == name for each, _ in self._tried) >= MAX_BUILDS_PER_PROJECT:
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
        order.problems += [problem for problem in resolution.problems if problem not in order.problems]
        results = [self._tried.get(each) or self.queue(each) for each in resolution.chosen.items()]
        for name, why in resolution.unmet.items():
            if isinstance(why, FarmError):
                results.append(order.unreachable(name, self._target, why))
            else:
                results.append(order.unmatched(name, self._target, why))
        return sorted(results, key=lambda result: result.name)
