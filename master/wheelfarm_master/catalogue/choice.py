"""Which release a spec means on a target, and whether it needs building. The rules are pip's."""

from packaging.specifiers import SpecifierSet

from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.upstream.listing import ListedFile, ListedRelease, Listing


def is_pin(specifier: SpecifierSet) -> bool:
    """Whether it names one exact version, which is the only way to ask for a yanked release."""
    return any(
        part.operator == "===" or (part.operator == "==" and not part.version.endswith(".*"))
        for part in specifier
    )


def _usable_files(release: ListedRelease, target: Target) -> list[ListedFile]:
    """Its sdist and the wheels that fit. A yanked file counts only when the others are yanked too."""
    fitting = [
        file
        for file in release.files
        if (file is release.sdist if file.tags is None else target.rank(file.tags) is not None)
        and target.allows_python(file.requires_python)
    ]
    return [file for file in fitting if file.yank is None] or fitting


def is_yanked_for(release: ListedRelease, target: Target) -> bool:
    """Whether all that the target could use of the release is yanked."""
    usable = _usable_files(release, target)
    return usable[0].yank is not None if usable else release.yank is not None


def candidates(listing: Listing, specifier: SpecifierSet, target: Target) -> list[ListedRelease]:
    """The matches that have an sdist or a usable wheel for the target's Python, best first."""
    usable = {
        version: files[0].yank is None
        for version, release in listing.releases.items()
        if (files := _usable_files(release, target))
    }
    matches = list(specifier.filter(version for version, standing in usable.items() if standing))
    if not matches and is_pin(specifier):
        matches = list(specifier.filter(usable))
    return [listing.releases[version] for version in sorted(matches, reverse=True)]


def choose_release(listing: Listing, specifier: SpecifierSet, target: Target) -> ListedRelease | None:
    return next(iter(candidates(listing, specifier, target)), None)


def best_wheel(release: ListedRelease, target: Target) -> ListedFile | None:
    """Upstream's wheel that an installer would take on the target."""
    wheels = [(file, target.rank(file.tags)) for file in _usable_files(release, target) if file.tags]
    return min(wheels, key=lambda each: (each[1], -_build_number(each[0])))[0] if wheels else None


def _build_number(wheel: ListedFile) -> int:
    _name, _version, *build, _python, _abi, _platform = wheel.filename.split("-")
    tag = "".join(build)
    return int(tag[: len(tag) - len(tag.lstrip("0123456789"))] or -1)


def initial_state(release: ListedRelease, target: Target, forced: bool = False) -> State:
    """UPSTREAM when upstream's wheel will do, else QUEUED, or FAILED when there is no sdist."""
    if not forced and any(file.tags for file in _usable_files(release, target)):
        return State.UPSTREAM
    return State.FAILED if release.sdist is None else State.QUEUED
