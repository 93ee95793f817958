"""Choosing the releases that an installer would choose on a target, from what is known so far.

A release that has no wheel yet is taken to have no dependencies. That guess can only make a resolution
easier, so the caller builds all such releases at once and resolves again, until nothing is guessed.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName
from packaging.version import Version
from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, ResolutionTooDeep
from resolvelib.resolvers import Resolution as Search
from resolvelib.structs import RequirementInformation

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_master.manifests.manifest import Manifest, Want

MAX_ROUNDS = 20_000

_Key = tuple[NormalizedName, frozenset[str]]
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


@dataclass(frozen=True)
class Resolution:
    chosen: dict[NormalizedName, Version]
    unmet: dict[NormalizedName, str | FarmError]
    """The projects that had to be left out, each with the demands that clash, or with an error."""
    problems: list[str]
    """Dependencies that are not requirements on the index."""


def resolve(manifest: Manifest, target: Target, offers: Offers) -> Resolution:
    """A project that can't be had is left out and explained, so that it doesn't stop the others."""
    provider = _Provider(manifest, target, offers)
    offers.expect(manifest.wants[target.name])
    while True:
        roots = provider.usable(manifest.wants[target.name])
        try:
            state = Search(provider, BaseReporter()).resolve(roots, max_rounds=MAX_ROUNDS)
        except ResolutionImpossible as error:
            provider.give_up([cause.requirement for cause in error.causes])
        except UnavailableError as unavailable:
            provider.unmet[unavailable.name] = unavailable
        except ResolutionTooDeep:
            raise FarmError(
                f"No set of releases for {target.name} was found in {MAX_ROUNDS} steps",
                "Narrow the requirements with lower bounds, or name a lock file.",
            ) from None
        else:
            pins = provider.needed(roots, state.mapping)
            problems = [problem for pin in pins for problem in provider.needs_of(pin).problems]
            chosen = {pin.name: pin.version for pin in pins}
            return Resolution(chosen, provider.unmet, list(dict.fromkeys(problems)))


@dataclass(frozen=True)
class _Candidate:
    name: NormalizedName
    version: Version
    extras: frozenset[str]


_Information = RequirementInformation[Want, _Candidate]


class _Provider(AbstractProvider[Want, _Candidate, _Key]):
    """As in pip, a project with extras is a package of its own that depends on the bare one."""

    def __init__(self, manifest: Manifest, target: Target, offers: Offers) -> None:
        self._manifest = manifest
        self._target = target
        self._offers = offers
        self._limits = manifest.limits(target)
        self._order = {want.name: place for place, want in enumerate(manifest.wants[target.name])}
        self._needs: dict[_Candidate, Manifest] = {}
        self.unmet: dict[NormalizedName, str | FarmError] = {}

    def usable(self, wants: Iterable[Want]) -> list[Want]:
        """Those not given up, each also without its extras, so that its range binds the bare project."""
        kept = [want for want in wants if want.name not in self.unmet]
        return list(
            dict.fromkeys(each for want in kept for each in (replace(want, extras=frozenset()), want))
        )

    def give_up(self, causes: Sequence[Want]) -> None:
        by_name: dict[NormalizedName, list[Want]] = {}
        for want in causes:
            by_name.setdefault(want.name, [*self._limits.get(want.name, ())]).append(want)
        impossible = (name for name, wants in by_name.items() if not any(self._versions(name, wants)))
        name = next(impossible, causes[0].name)
        demands = dict.fromkeys(
            f"{want.name}{want.specifier} (from {want.origin})"
            for want in by_name[name]
            if want.origin != _SAME_RELEASE
        )
        listed = " and ".join(list(demands)[:6]) or name
        self.unmet[name] = one_line(f"No release that {self._target.name} can use meets {listed}.", 1500)

    def needs_of(self, candidate: _Candidate) -> Manifest:
        if candidate not in self._needs:
            needs = self._needs[candidate] = Manifest([self._target])
            for text in self._offers.dependencies(candidate.name, candidate.version) or ():
                needs.add(text, f"{candidate.name} {candidate.version}", extras=candidate.extras)
            self._offers.expect(needs.wants[self._target.name])
        return self._needs[candidate]

    def needed(self, roots: Sequence[Want], pins: Mapping[_Key, _Candidate]) -> list[_Candidate]:
        """Without what a replaced pin left behind. resolvelib's own sweep never ends if that is a cycle."""
        found: dict[_Key, _Candidate] = {}
        pending = list(roots)
        while pending:
            if (key := self.identify(pending.pop())) not in found:
                found[key] = pins[key]
                pending += self.get_dependencies(pins[key])
        return list(found.values())

    def identify(self, requirement_or_candidate: Want | _Candidate) -> _Key:
        return requirement_or_candidate.name, requirement_or_candidate.extras

    def get_preference(
        self,
        identifier: _Key,
        resolutions: Mapping[_Key, _Candidate],
        candidates: Mapping[_Key, Iterator[_Candidate]],
        information: Mapping[_Key, Iterator[_Information]],
        backtrack_causes: Sequence[_Information],
    ) -> tuple[bool, bool, bool, float, str, list[str]]:
        """pip's order: the causes of a conflict, pins, upper bounds, and then as the user listed them."""
        name, extras = identifier
        wants = [each.requirement for each in information[identifier]]
        at_fault = (side for cause in backtrack_causes for side in cause if side is not None)
        return (
            not any(side.name == name for side in at_fault),
            not any(want.is_pinned for want in wants),
            not any(each.operator in ("<", "<=", "~=", "==") for want in wants for each in want.specifier),
            self._order.get(name, math.inf),
            name,
            sorted(extras),
        )

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[Want]],
        incompatibilities: Mapping[_Key, Iterator[_Candidate]],
    ) -> Callable[[], Iterator[_Candidate]]:
        name, extras = identifier
        wants = [*requirements[identifier], *self._limits.get(name, ())]
        if extras:
            wants += [
                want for want in requirements.get((name, frozenset()), ()) if want.origin != _SAME_RELEASE
            ]
        refused = {candidate.version for candidate in incompatibilities[identifier]}
        return lambda: (
            _Candidate(name, version, extras)
            for version in self._versions(name, wants)
            if version not in refused
        )

    def _versions(self, name: NormalizedName, wants: Sequence[Want]) -> Iterator[Version]:
        return self._offers.versions(name, self._manifest.narrowed(wants))

    def is_satisfied_by(self, requirement: Want, candidate: _Candidate) -> bool:
        return requirement.specifier.contains(candidate.version, prereleases=True)

    def get_dependencies(self, candidate: _Candidate) -> list[Want]:
        wants = self.usable(self.needs_of(candidate).wants[self._target.name])
        if candidate.extras:
            wants.insert(
                0, Want(candidate.name, SpecifierSet(f"=={candidate.version}"), origin=_SAME_RELEASE)
            )
        return wants
