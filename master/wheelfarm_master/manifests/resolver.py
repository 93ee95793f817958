"""Choosing the releases that an installer would choose on a target, from what is known so far.

A release that has no wheel yet is taken to have no dependencies. That guess can only make a resolution
easier, so the caller builds all such releases at once and resolves again, until nothing is guessed.

resolvelib's search takes quadratic time, and most requirements need no search. So one walk in pip's order
takes the best release of each project. Only the requirements that lead to a clash are given to the search,
and the next walk follows what it settled.
"""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName
from packaging.version import Version
from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, ResolutionTooDeep
from resolvelib.resolvers import Resolution as Search
from resolvelib.structs import RequirementInformation, State

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.manifest import Manifest, Want, by_name
from wheelfarm_master.manifests.requirements import Device, devices_of, names_in

MAX_ROUNDS = 20_000

_Key = tuple[NormalizedName, frozenset[str]]
_Rank = tuple[bool, list[bool], bool, float, str]
_SAME_RELEASE = "its own extra"


class UnavailableError(FarmError):
    """Nothing can be learned about a project now."""

    def __init__(self, name: NormalizedName, error: FarmError) -> None:
        super().__init__(error.cause, error.remedy)
        self.name = name


class Offers(Protocol):
    """The releases of every project, for one target."""

    def expect(self, wants: Iterable[Want]) -> None:
        """A hint that these will be asked about."""

    def versions(self, name: NormalizedName, specifier: SpecifierSet) -> Iterator[Version]:
        """The releases that match, best first. It may raise UnavailableError."""

    def dependencies(self, name: NormalizedName, version: Version) -> Sequence[str] | None:
        """Each Requires-Dist of the release's wheel, or None when it has no wheel."""


@frozen
class Clash:
    """Demands on one project that no release meets."""

    summary: str
    specifier: SpecifierSet


@dataclass
class Resolution:
    releases: dict[tuple[NormalizedName, Version], list[str]] = field(default_factory=dict)
    """Each with the values of `platform_machine` for which it is chosen."""
    unmet: dict[NormalizedName, Clash | FarmError] = field(default_factory=dict)
    """The projects that had to be left out, each with the demands that clash, or with an error."""
    problems: list[str] = field(default_factory=list)
    """Dependencies that are not requirements on the index."""
    extras: dict[NormalizedName, set[frozenset[str]]] = field(default_factory=dict)
    """Each set of extras with which anything asks for a project."""


def resolve(
    manifest: Manifest, target: Target, offers: Offers, settled_first: Sequence[Collection[str]] = ()
) -> Resolution:
    """What any device of the target needs.

    A project that can't be had is left out and explained, so that it doesn't stop the others. The
    projects of each group in `settled_first` get their best release before those of the next, and the rest.
    """
    resolution, dependencies = Resolution(), _Dependencies(manifest, target, offers)
    offers.expect(manifest.wants[target.name])
    pins: list[_Candidate] | None = None
    for device in devices_of(target):
        if pins is None or dependencies.depends_on_machine():
            provider = _Provider(manifest, device, offers, dependencies, settled_first)
            pins = provider.solve()
            resolution.unmet = provider.unmet | resolution.unmet
        for release in dict.fromkeys((pin.name, pin.version) for pin in pins):
            resolution.releases.setdefault(release, []).append(device.machine)
        for pin in pins:
            resolution.extras.setdefault(pin.name, set()).add(pin.extras)
        resolution.problems += [problem for pin in pins for problem in dependencies.of(pin).problems]
    resolution.problems = list(dict.fromkeys(resolution.problems))
    return resolution


@frozen
class _Candidate:
    name: NormalizedName
    version: Version
    extras: frozenset[str]


_Information = RequirementInformation[Want, _Candidate]


class _Dependencies:
    """What each candidate needs on a target, read once."""

    def __init__(self, manifest: Manifest, target: Target, offers: Offers) -> None:
        self._manifest = manifest
        self._target = target
        self._offers = offers
        self._needs: dict[_Candidate, ManifestDraft] = {}

    def of(self, candidate: _Candidate) -> ManifestDraft:
        if candidate not in self._needs:
            manifest = self._manifest
            overrides, added = manifest.overrides.within(candidate.name, candidate.version)
            needs = ManifestDraft(
                [self._target],
                indexes=manifest.indexes,
                overrides=overrides,
                private_names=set(manifest.private_names),
                own_names=set(manifest.own_names),
            )
            declared = self._offers.dependencies(candidate.name, candidate.version) or ()
            for text in [*declared, *(sorted(added.keys() - names_in(declared)) if added else ())]:
                needs.add_dependency(text, f"{candidate.name} {candidate.version}", candidate.extras)
            self._offers.expect(needs.wants[self._target.name])
            self._needs[candidate] = needs
        return self._needs[candidate]

    def depends_on_machine(self) -> bool:
        """Whether any requirement so far holds on only some of the target's devices."""
        count, name = len(devices_of(self._target)), self._target.name
        lists: list[Mapping[str, Sequence[Want]]] = [
            self._manifest.constraints,
            self._manifest.wants,
            *(each.wants for each in self._needs.values()),
        ]
        return any(len(want.machines) < count for wants in lists for want in wants[name])


class _Walk:
    """One pass over the dependencies, which takes the best release of each project and never goes back."""

    def __init__(self, provider: "_Provider", settled: Mapping[NormalizedName, Version]) -> None:
        self._provider = provider
        self._settled = settled
        self._wants: dict[NormalizedName, list[Want]] = {}
        self._roots: dict[Want, Want] = {}
        """For each want, the root that first led to it."""
        self._chosen: dict[NormalizedName, Version] = {}
        self._undecided: list[tuple[object, NormalizedName]] = []
        self._clashing: set[NormalizedName] = set()
        self.pins: dict[_Key, _Candidate] = {}

    def run(self, roots: Sequence[Want]) -> set[Want]:
        """The roots that lead to a clash."""
        self._follow([(want, want) for want in roots])
        while self._undecided:
            name = heapq.heappop(self._undecided)[1]
            if name in self._chosen or name in self._clashing or name in self._provider.unmet:
                continue
            wants = self._wants[name]
            version = self._settled.get(name)
            if version is None or not all(want.specifier.contains(version, True) for want in wants):
                version = self._provider.best_version(name, wants)
            if version is not None:
                self._chosen[name] = version
                self._follow([step for want in wants for step in self._pin(want)])
            elif name not in self._provider.unmet:
                self._clashing.add(name)
        return {self._roots[want] for name in self._clashing for want in self._wants[name]}

    def _follow(self, steps: list[tuple[Want, Want]]) -> None:
        for want, root in steps:
            if want in self._roots:
                continue
            self._roots[want] = root
            self._wants.setdefault(want.name, []).append(want)
            if want.name not in self._chosen:
                heapq.heappush(self._undecided, (self._provider.rank(want.name, [want]), want.name))
            elif want.specifier.contains(self._chosen[want.name], prereleases=True):
                steps += self._pin(want)
            else:
                self._clashing.add(want.name)

    def _pin(self, want: Want) -> list[tuple[Want, Want]]:
        if (want.name, want.extras) in self.pins:
            return []
        pin = self.pins[want.name, want.extras] = _Candidate(want.name, self._chosen[want.name], want.extras)
        return [(each, self._roots[want]) for each in self._provider.get_dependencies(pin)]


class _Provider(AbstractProvider[Want, _Candidate, _Key]):
    """As in pip, a project with extras is a package of its own that depends on the bare one."""

    def __init__(
        self,
        manifest: Manifest,
        device: Device,
        offers: Offers,
        dependencies: _Dependencies,
        settled_first: Sequence[Collection[str]],
    ) -> None:
        self._manifest = manifest
        self._settled_first = settled_first
        self._device = device
        self._offers = offers
        self._dependencies = dependencies
        self._withheld = manifest.withheld[device.target.name]
        self._order = {want.name: place for place, want in enumerate(manifest.wants_on(device))}
        self._constraints = manifest.limits(device)
        self._limits: dict[NormalizedName, list[Want]] = {}
        """The constraints, and the wants that hold whatever else is chosen."""
        self._expanded: set[_Key] = set()
        """The pins whose dependencies are among those wants."""
        self._held: list[set[str]] = []
        """In a search, the projects of `settled_first` that may have only their best release."""
        self.unmet: dict[NormalizedName, Clash | FarmError] = {}

    def solve(self) -> list[_Candidate]:
        disputed: set[Want] = set()
        settled: dict[NormalizedName, Version] = {}
        while True:
            given_up = len(self.unmet)
            roots = self._certain_wants()
            walk = _Walk(self, settled)
            blamed = walk.run(roots)
            if not blamed:
                return list(walk.pins.values())
            if len(self.unmet) == given_up:
                # Each round disputes more, so at worst the search gets everything.
                disputed = set(roots) if blamed <= disputed else disputed | blamed
                settled = self._search([want for want in roots if want in disputed])
            if len(self.unmet) != given_up:
                disputed, settled = set(), {}

    def _certain_wants(self) -> list[Want]:
        """The manifest's wants and those of its pins. Projects for which they clash are given up."""
        while True:
            given_up = len(self.unmet)
            self._limits = {name: list(wants) for name, wants in self._constraints.items()}
            self._expanded = set()
            wants = self.usable(self._manifest.wants_on(self._device))
            pins = by_name(
                want for each in (wants, *self._limits.values()) for want in each if want.is_pinned
            )
            for want in wants:
                key = self.identify(want)
                if want.is_pinned:
                    pins.setdefault(want.name, [want])
                is_new = want.name in pins and key not in self._expanded
                if is_new and (version := self.best_version(want.name, pins[want.name][:1])):
                    wants += self.get_dependencies(_Candidate(want.name, version, want.extras))
                    self._expanded.add(key)
            grouped = by_name(wants)
            for name, own in grouped.items():
                if name not in self.unmet and self.best_version(name, own) is None and name not in self.unmet:
                    self._give_up(own)
            if len(self.unmet) == given_up:
                for name, own in grouped.items():
                    self._limits.setdefault(name, []).extend(own)
                return wants

    def _search(self, roots: Sequence[Want]) -> dict[NormalizedName, Version]:
        """The versions that suit these roots. If there are none, a project is given up."""
        self._held = [set(group) for group in self._settled_first]
        try:
            state = self._search_holding(roots)
        except ResolutionImpossible as error:
            self._give_up([cause.requirement for cause in error.causes])
        except UnavailableError as unavailable:
            self.unmet[unavailable.name] = unavailable
        except ResolutionTooDeep:
            raise FarmError(
                f"No set of releases for {self._device.target.name} was found in {MAX_ROUNDS} steps",
                "Narrow the requirements with lower bounds, or name a lock file.",
            ) from None
        else:
            return {pin.name: pin.version for pin in state.mapping.values()}
        return {}

    def _search_holding(self, roots: Sequence[Want]) -> State[Want, _Candidate, _Key]:
        """resolvelib would rather move a pin than try another's older release, so it is held at first."""
        while True:
            try:
                return Search(self, BaseReporter()).resolve(roots, max_rounds=MAX_ROUNDS)
            except ResolutionImpossible as error:
                if not any(self._held):
                    raise
                blamed = {side.name for cause in error.causes for side in cause if side is not None}
                last = next((group for group in reversed(self._held) if group & blamed), None)
                if last is None:
                    self._held = []
                else:
                    last -= blamed

    def usable(self, wants: Iterable[Want]) -> list[Want]:
        """Those not given up, each also without its extras, so that its range binds the bare project."""
        kept = [want for want in wants if want.name not in self.unmet and want.name not in self._withheld]
        both = ((replace(want, extras=frozenset()), want) if want.extras else (want,) for want in kept)
        return list(dict.fromkeys(each for pair in both for each in pair))

    def _give_up(self, causes: Sequence[Want]) -> None:
        demands = {name: [*self._limits.get(name, ()), *own] for name, own in by_name(causes).items()}
        impossible = (name for name, wants in demands.items() if self.best_version(name, wants) is None)
        name = next(impossible, causes[0].name)
        described = dict.fromkeys(
            f"{want.name}{want.specifier} (from {want.origin})"
            for want in demands[name]
            if want.origin != _SAME_RELEASE
        )
        listed, target = " and ".join(list(described)[:6]) or name, self._device.target
        summary = one_line(f"No release that {target.name} can use meets {listed}.", 1500)
        self.unmet.setdefault(name, Clash(summary, self._manifest.narrowed(demands[name])))

    def best_version(self, name: NormalizedName, wants: Sequence[Want]) -> Version | None:
        """None too for a project about which nothing can be learned now, which is given up."""
        try:
            return next(self._versions(name, wants), None)
        except UnavailableError as unavailable:
            self.unmet[name] = unavailable
            return None

    def _versions(self, name: NormalizedName, wants: Sequence[Want]) -> Iterator[Version]:
        return self._offers.versions(name, self._manifest.narrowed([*wants, *self._limits.get(name, ())]))

    def rank(self, name: NormalizedName, wants: Sequence[Want]) -> _Rank:
        """pip's order: pins, upper bounds, and then as the user listed them."""
        return (
            not any(want.is_pinned for want in wants),
            [name not in group for group in self._settled_first],
            not any(each.operator in ("<", "<=", "~=", "==") for want in wants for each in want.specifier),
            self._order.get(name, math.inf),
            name,
        )

    def identify(self, requirement_or_candidate: Want | _Candidate) -> _Key:
        return requirement_or_candidate.name, requirement_or_candidate.extras

    def get_preference(
        self,
        identifier: _Key,
        resolutions: Mapping[_Key, _Candidate],
        candidates: Mapping[_Key, Iterator[_Candidate]],
        information: Mapping[_Key, Iterator[_Information]],
        backtrack_causes: Sequence[_Information],
    ) -> tuple[bool, _Rank, list[str]]:
        """The causes of a conflict come first."""
        name, extras = identifier
        wants = [each.requirement for each in information[identifier]]
        at_fault = (side for cause in backtrack_causes for side in cause if side is not None)
        return not any(side.name == name for side in at_fault), self.rank(name, wants), sorted(extras)

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[Want]],
        incompatibilities: Mapping[_Key, Iterator[_Candidate]],
    ) -> Callable[[], Iterator[_Candidate]]:
        name, extras = identifier
        wants = list(requirements[identifier])
        if extras:
            wants += [
                want for want in requirements.get((name, frozenset()), ()) if want.origin != _SAME_RELEASE
            ]
        refused = {candidate.version for candidate in incompatibilities[identifier]}
        if any(name in group for group in self._held):
            best = next(self._versions(name, ()), None)
            wants.append(Want(name, SpecifierSet(f"==={best}")))
        return lambda: (
            _Candidate(name, version, extras)
            for version in self._versions(name, wants)
            if version not in refused
        )

    def is_satisfied_by(self, requirement: Want, candidate: _Candidate) -> bool:
        return requirement.specifier.contains(candidate.version, prereleases=True)

    def get_dependencies(self, candidate: _Candidate) -> list[Want]:
        is_known = self.identify(candidate) in self._expanded
        needs = () if is_known else self._dependencies.of(candidate).wants[self._device.target.name]
        wants = self.usable(want for want in needs if self._device.machine in want.machines)
        if candidate.extras:
            wants.insert(
                0, Want(candidate.name, SpecifierSet(f"=={candidate.version}"), origin=_SAME_RELEASE)
            )
        return wants
