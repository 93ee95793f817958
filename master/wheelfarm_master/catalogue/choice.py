"""Which release a spec means on a target, and whether it needs building. The rules are pip's."""

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag

from wheelfarm_common.index_pages.listing import ListedFile, ListedRelease, Listing
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target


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
    """The first of `candidates`, without a look at older ones, which would slow a whole-index sync."""
    standing = (
        version
        for version, release in listing.releases.items()
        if (files := _usable_files(release, target)) and files[0].yank is None
    )
    for version in specifier.filter(standing):
        return listing.releases[version]
    return next(iter(candidates(listing, specifier, target)), None)


def best_wheel(release: ListedRelease, target: Target) -> ListedFile | None:
    """Upstream's wheel that an installer would take on the target."""
    wheels = [(file, target.rank(file.tags)) for file in _usable_files(release, target) if file.tags]
    return min(wheels, key=lambda each: (each[1], -_build_number(each[0])))[0] if wheels else None


def _build_number(wheel: ListedFile) -> int:
    _name, _version, *build, _python, _abi, _platform = wheel.filename.split("-")
    tag = "".join(build)
    return int(tag[: len(tag) - len(tag.lstrip("0123456789"))] or -1)


def _is_for_linux_cpython(tag: Tag) -> bool:
    return "linux" in tag.platform and tag.interpreter.startswith(("cp3", "py3"))


def pc_wheel(files: Iterable[ListedFile], target: Target) -> ListedFile | None:
    """Of a release's wheels with compiled code for Linux, the one most like what the target should have."""

    def suits_python(tag: Tag) -> bool:
        return Tag(tag.interpreter, tag.abi, target.platform) in target.tag_ranks

    def likeness(tag: Tag) -> tuple[object, ...]:
        is_usual_pc = tag.platform.endswith("_x86_64"), tag.platform.startswith("manylinux")
        python = suits_python(tag), tag.abi == target.abi, len(tag.interpreter), tag.interpreter
        return tag.abi != "none", *is_usual_pc, *python

    tagged = [(tag, file) for file in files if file.yank is None for tag in file.tags or ()]
    compiled = [(tag, file) for tag, file in tagged if _is_for_linux_cpython(tag)]
    # A PC with the target's Python may get the pure wheel, as it does of frozendict 2.5.1 with 3.13.
    if any(tag.platform == "any" and tag in target.tag_ranks for tag, _ in tagged):
        compiled = [(tag, file) for tag, file in compiled if suits_python(tag)]
    return max(compiled, key=lambda each: likeness(each[0]))[1] if compiled else None


def withheld_extensions(release: ListedRelease, target: Target) -> ListedFile | None:
    """Upstream's wheel with extension modules for Linux PCs, when the target gets only a pure one."""
    usable = [file.tags for file in _usable_files(release, target) if file.tags]
    if not usable or any(tag.platform != "any" for tags in usable for tag in tags):
        return None
    # A wheel without an ABI only bundles a library or a program, which no build of the sdist would make.
    wheel = pc_wheel(release.files, target)
    return wheel if wheel and any(tag.abi != "none" for tag in wheel.tags or ()) else None


def initial_state(release: ListedRelease, target: Target, forced: bool = False) -> State:
    """UPSTREAM when upstream's wheel will do, else QUEUED, or FAILED when there is no sdist."""
    usable = _usable_files(release, target)
    if not forced and any(file.tags for file in usable):
        # Most releases are an sdist and one wheel, and a whole-index sync should spend nothing on those.
        may_build = len(release.files) > 2 and release.sdist in usable
        return State.QUEUED if may_build and withheld_extensions(release, target) else State.UPSTREAM
    return State.FAILED if release.sdist is None else State.QUEUED
