"""Choosing wheels for requirements with resolvelib, by the target's markers and tags, not this machine's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_slave.building.candidates import Candidate
from wheelfarm_slave.building.errors import NoWheelError, UnsatisfiableError
from wheelfarm_slave.building.source import applicable_requirement

MAX_STEPS = 500


class Catalogue(Protocol):
    def candidates(self, project: str) -> Sequence[Candidate]: ...

    def dependencies(self, wheel: Candidate) -> Sequence[str] | None:
        """The wheel's Requires-Dist, or None if its metadata rules it out."""

    def uploaded(self, candidate: Candidate) -> float | None: ...


@frozen
class BuildRequirements:
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    provided: tuple[str, ...] = ()
    """Projects that are there already, whatever version is asked for."""
    before: int | None = None
    """Prefer what had been uploaded by this time."""
    max_wheel_bytes: int | None = None
    """A larger wheel is not downloaded, and its project counts as having none."""


_Key = tuple[str, str]
"""A project, and one of its extras or the empty text. resolvelib sees each pair as a project of its own."""


@frozen
class _Need:
    key: _Key
    specifier: SpecifierSet


@frozen
class _Choice:
    key: _Key
    wheel: Candidate | None
    """None stands for a project that has only sdists, so that all such are found at once."""


class _NewConflictError(Exception):
    """The search should start again, with the projects of this conflict first."""


def resolve(needed: BuildRequirements, target: Target, catalogue: Catalogue) -> list[Candidate]:
    """A wheel for each requirement and for all that those depend on, the newest that fit together."""
    provider = _Provider(needed, target, catalogue)
    result = None
    while result is None:
        try:
            resolver: Any = Resolver(provider, provider)  # type: ignore[arg-type]
            result = resolver.resolve(provider.roots, max_rounds=MAX_STEPS)
        except _NewConflictError:
            continue
        except ResolutionImpossible as error:
            raise provider.explain([cause.requirement for cause in error.causes]) from None
        except ResolutionTooDeep:
            raise _too_many_steps(provider.roots[0].key[0]) from None
    chosen = {project: choice.wheel for (project, extra), choice in result.mapping.items() if not extra}
    if unbuilt := [project for project, wheel in chosen.items() if wheel is None]:
        asked = {project: result.criteria[project, ""].iter_requirement() for project in sorted(unbuilt)}
        raise NoWheelError([f"{name}{provider.specifier(name, needs)}" for name, needs in asked.items()])
    return list(chosen.values())


def _too_many_steps(requirement: str) -> UnsatisfiableError:
    return UnsatisfiableError(requirement, f"no set of versions was found in {MAX_STEPS} steps")


class _Provider(BaseReporter):  # type: ignore[type-arg]
    """resolvelib's provider and reporter. Its base classes take no type arguments in bookworm's 0.9."""

    def __init__(self, needed: BuildRequirements, target: Target, catalogue: Catalogue) -> None:
        self._needed = needed
        self._markers = target.markers
        self._catalogue = catalogue
        self._steps = 0
        self._conflicting: set[_Key] = set()
        self.roots = self._needs(needed.requirements)
        # With the roots' bounds known from the start, no wheel that they rule out is downloaded.
        self._constraints = [*self._needs(needed.constraints), *self.roots]

    def identify(self, requirement_or_candidate: _Need | _Choice) -> _Key:
        return requirement_or_candidate.key

    def narrow_requirement_selection(self, identifiers: Iterable[_Key], **_: object) -> Iterable[_Key]:
        return identifiers

    def get_preference(self, identifier: _Key, **_: object) -> bool:
        return identifier not in self._conflicting

    def resolving_conflicts(self, causes: Iterable[Any]) -> None:
        """resolvelib 0.9 goes back one choice at a time, through every version of each bystander."""
        keys = {each.key for cause in causes for each in (cause.requirement, cause.parent) if each}
        if not keys <= self._conflicting:
            self._conflicting |= keys
            raise _NewConflictError

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[_Need]],
        incompatibilities: Mapping[_Key, Iterator[_Choice]],
    ) -> Callable[[], Iterator[_Choice]]:
        specifier = self.specifier(identifier[0], requirements[identifier])
        refused = list(incompatibilities[identifier])

        def choices() -> Iterator[_Choice]:
            options = (_Choice(identifier, wheel) for wheel in self._options(identifier[0], specifier))
            return (choice for choice in options if choice not in refused)

        return choices

    def is_satisfied_by(self, requirement: _Need, candidate: _Choice) -> bool:
        if wheel := candidate.wheel:
            return requirement.specifier.contains(wheel.version, prereleases=True)
        return bool(self._matching(candidate.key[0], requirement.specifier, with_yanked=True))

    def get_dependencies(self, candidate: _Choice) -> list[_Need]:
        (project, extra), wheel = candidate.key, candidate.wheel
        self._steps += 1
        if self._steps > 10 * MAX_STEPS:
            raise _too_many_steps(project)
        if wheel is None:
            return []
        needs = self._needs(self._catalogue.dependencies(wheel) or (), extra)
        return [_Need((project, ""), SpecifierSet(f"=={wheel.version}")), *needs] if extra else needs

    def specifier(self, project: str, needs: Iterable[_Need]) -> SpecifierSet:
        found = (each.specifier for each in (*needs, *self._constraints) if each.key[0] == project)
        return SpecifierSet(",".join(sorted({str(part) for each in found for part in each})))

    def explain(self, needs: Sequence[_Need]) -> UnsatisfiableError:
        project = needs[-1].key[0]
        exists = all(self._matching(project, each.specifier) for each in needs if each.key[0] == project)
        why = "it conflicts with another one" if exists else "upstream has no such release for this target"
        return UnsatisfiableError(f"{project}{self.specifier(project, needs)}", why)

    def _matching(self, project: str, specifier: SpecifierSet, with_yanked: bool = False) -> list[Candidate]:
        with_yanked |= any(each.operator in ("==", "===") and "*" not in each.version for each in specifier)
        listed = [each for each in self._catalogue.candidates(project) if with_yanked or not each.yanked]
        matching = [each for each in listed if specifier.contains(each.version, prereleases=True)]
        finals = [each for each in matching if not each.version.is_prerelease]
        return finals if finals and not specifier.prereleases else matching

    def _options(self, project: str, specifier: SpecifierSet) -> Iterator[Candidate | None]:
        """The best wheel of each version that fits, in the order to try them. Failing any, a build."""
        matching = self._matching(project, specifier)
        wheels = sorted(
            (each for each in matching if each.preference),
            key=lambda each: (each.version, not each.yanked, each.preference),
        )
        best = list({each.version: each for each in wheels}.values())
        is_any_usable = False
        for wheel in self._in_order(best):
            if wheel.size > (self._needed.max_wheel_bytes or wheel.size):
                yield None
                return
            if self._catalogue.dependencies(wheel) is not None:
                is_any_usable = True
                yield wheel
        if not is_any_usable and any(each.preference is None for each in matching):
            yield None

    def _in_order(self, oldest_first: list[Candidate]) -> list[Candidate]:
        """Newest first. With a date: back from that date, and then forward from it."""
        low, high = 0, len(oldest_first)
        if self._needed.before is None:
            return oldest_first[::-1]
        # Bisection, since on some upstreams it takes a download to learn a wheel's date.
        while low < high:
            middle = (low + high) // 2
            if (self._catalogue.uploaded(oldest_first[middle]) or 0) <= self._needed.before:
                low = middle + 1
            else:
                high = middle
        return oldest_first[:low][::-1] + oldest_first[low:]

    def _needs(self, texts: Iterable[str], extra: str = "") -> list[_Need]:
        parsed = filter(None, (applicable_requirement(text, self._markers, extra) for text in texts))
        return [
            _Need((project, each), requirement.specifier)
            for requirement in parsed
            if (project := canonicalize_name(requirement.name)) not in self._needed.provided
            for each in ("", *sorted(requirement.extras))
        ]
