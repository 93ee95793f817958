"""Whether a try fell short because a Debian library is too old, and which later release would do."""

from collections.abc import Iterator, Mapping, Sequence

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack, Rule
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.building.newer_libraries import is_part_of_the_system
from wheelfarm_slave.debian.later_releases import LaterRelease, SourcePackage, identifiers_in, later_suites
from wheelfarm_slave.debian.names import bare_name, interface_number, library_name
from wheelfarm_slave.debian.packaging import debian_packaging
from wheelfarm_slave.debian.relations import upstream_version, version_order
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.repair.gaps import Gap, GapKind
from wheelfarm_slave.repair.pc_wheel import PcWheel
from wheelfarm_slave.roots.apt import ArchiveError
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import Root

_MAX_SUSPECTS = 3


@frozen
class OldLibrary:
    package: str
    """Its -dev package."""
    version: str
    """As its authors number it."""
    summary: str
    advice: str
    evidence: tuple[str, ...] = ()
    newer: SourcePackage | None = None
    """The nearest later release's source that would do."""
    can_be_bundled: bool = False

    @property
    def name(self) -> str:
        return self.package.removesuffix("-dev")

    @property
    def finding(self) -> Finding:
        rule = Rule("old-library", Reason.LIBRARY_TOO_OLD, self.summary, self.advice, (), ())
        return Finding(rule, self.name, self.evidence, found=self.version)


@frozen
class _Suspect:
    """A library, and what a version of it has to meet."""

    package: str
    evidence: tuple[str, ...]
    wanted: str = ""
    """The oldest version that would do."""
    declarations: frozenset[str] = frozenset()
    """Names that the code uses, and the library's headers lack."""
    is_certain: bool = False
    """The log says that it is too old. Otherwise that holds only if a later release meets the need."""


class OldLibraries:
    def __init__(self, roots: Roots, suppliers: Suppliers, project: str, pc: PcWheel) -> None:
        self._roots = roots
        self._suppliers = suppliers
        self._project = project
        self._pc = pc
        suites = later_suites(roots.target.suite)
        self._later = [LaterRelease(suite, roots.target, roots.cache, roots.progress) for suite in suites]

    def find(
        self,
        findings: Sequence[Finding],
        gaps: Sequence[Gap],
        root: Root,
        in_use: Mapping[str, SourcePackage],
    ) -> OldLibrary | None:
        """For a try in that root. `in_use` has the newer sources that it had, by their -dev package."""
        suspects = [
            *self._by_version(findings, root),
            *_by_declarations(findings, root),
            *(each for each in _by_gaps(gaps, root, self._pc) if each.package not in in_use),
        ]
        for suspect in suspects[:_MAX_SUSPECTS]:
            if old := self._judge(suspect, root, in_use.get(suspect.package)):
                return old
        return next(self._only_in_later_releases(findings), None)

    def _by_version(self, findings: Sequence[Finding], root: Root) -> Iterator[_Suspect]:
        for finding in findings:
            if finding.rule.lack is not Lack.NEWER_VERSION or not finding.subject:
                continue
            is_certain = finding.rule.reason is Reason.LIBRARY_TOO_OLD
            supplies = self._suppliers.of(Lack.PKG_CONFIG, finding.subject)
            candidates = [name for each in supplies for name in each.debian_packages if name.endswith("-dev")]
            # A wrapper checks the library that it opens on the device, which the build root lacks.
            installed = [name for name in candidates if name in root.packages]
            for package in (installed or (candidates if is_certain else []))[:1]:
                version = upstream_version(self._roots.apt.version(package) or "")
                # Some libraries give pkg-config other numbers than their releases have, as FreeType does.
                is_comparable = f"{version}.".startswith(f"{finding.found}.") or not finding.found
                wanted = finding.wanted if is_comparable else ""
                yield _Suspect(package, finding.evidence, wanted, is_certain=is_certain)

    def _judge(self, suspect: _Suspect, root: Root, in_use: SourcePackage | None) -> OldLibrary | None:
        own_version = self._roots.apt.version(suspect.package) or ""
        version = upstream_version(in_use.version if in_use else own_version)
        unknown = ""
        try:
            newer, declared = self._nearest_that_would_do(suspect, version)
        except ArchiveError as error:
            newer, declared, unknown = None, [], error.cause
            self._roots.progress(f"later releases were not asked for {suspect.package}. {unknown}")
        if newer is None and not suspect.is_certain:
            return None
        name = suspect.package.removesuffix("-dev")
        where = in_use.suite if in_use else self._roots.target.suite
        if suspect.wanted:
            summary = f"The release needs {name} {suspect.wanted} or later, and {where} has {version}."
        elif declared:
            summary = f"The release needs a newer {name} than {where}'s {version}, which lacks {declared[0]}."
        else:
            summary = f"The build does not accept {where}'s {name} {version}."
        advice = self._advice(name, newer, unknown)
        is_linked = suspect.package in root.packages
        can_be_bundled = (
            is_linked and newer is not None and not is_part_of_the_system(newer.name, self._roots)
        )
        return OldLibrary(suspect.package, version, summary, advice, suspect.evidence, newer, can_be_bundled)

    def _nearest_that_would_do(
        self, suspect: _Suspect, version: str
    ) -> tuple[SourcePackage | None, list[str]]:
        """With those of the missing names that it declares."""
        best: tuple[SourcePackage | None, list[str]] = (None, [])
        for release in self._later:
            source = release.source_of(suspect.package)
            if source is None or version_order(source.version) <= version_order(version):
                continue
            if not suspect.declarations:
                if version_order(source.version) >= version_order(suspect.wanted):
                    return source, []
                continue
            declared = sorted(suspect.declarations & release.names_in_headers(suspect.package, source))
            if len(declared) > len(best[1]):
                best = (source, declared)
            if len(declared) == len(suspect.declarations):
                break
        return best

    def _only_in_later_releases(self, findings: Sequence[Finding]) -> Iterator[OldLibrary]:
        """A module that a later version of some library has added, such as GLib's girepository-2.0."""
        first = findings[0] if findings else None
        if not first or not first.subject or first.rule.lack is not Lack.PKG_CONFIG:
            return
        if self._suppliers.of(Lack.PKG_CONFIG, first.subject):
            return
        name = f"lib{bare_name(first.subject.lower())}"
        for release in self._later:
            try:
                newer = release.source_of(f"{name}-dev")
            except ArchiveError:
                return
            if newer:
                summary = (
                    f"The release needs {first.subject}, which {self._roots.target.suite} lacks. "
                    f"It comes with {newer.name} {newer.upstream_version} in {newer.suite}."
                )
                yield OldLibrary(f"{name}-dev", "", summary, self._advice(name, newer), first.evidence, newer)

    def _advice(self, name: str, newer: SourcePackage | None, unknown: str = "") -> str:
        target = self._roots.target
        packaging = debian_packaging(self._roots, self._project)
        older = "an older release"
        if packaging and packaging.version:
            older += f", such as {packaging.version}, which {target.suite} builds with its own libraries"
        if newer is None:
            why = unknown or f"No later Debian release has a {name} that is new enough"
            return f"Use {older}. {why.rstrip('.')}."
        later = f"{newer.suite}-{target.architecture}"
        place = f"the target {later}" if later in BUILT_IN_TARGETS else f"a target of {newer.suite}"
        return f"Use {place}, which has {name} {newer.upstream_version}. Or use {older}."


def _by_declarations(findings: Sequence[Finding], root: Root) -> Iterator[_Suspect]:
    """Each library that the errors about undeclared names mention, with the names that its headers lack."""
    undeclared = [each for each in findings if each.rule.lack in (Lack.DECLARATION, Lack.SYMBOL)]
    for package in _development_packages(root) if undeclared else ():
        name = library_name(package).partition("_")[0]
        about_it = [x for x in undeclared if len(name) > 2 and name in " ".join(x.evidence).lower()]
        if about_it and (names := {x.subject or "" for x in about_it} - _names_in_headers(package, root)):
            evidence = tuple(x.evidence[0] for x in about_it if x.subject in names)[:3]
            yield _Suspect(package, evidence, declarations=frozenset(names))


def _by_gaps(gaps: Sequence[Gap], root: Root, pc: PcWheel) -> Iterator[_Suspect]:
    """A build may pass over a library that is too old without a word, as Pillow's does with libavif 0.11.

    Upstream's copy must have a later interface. OpenCV passes over OpenBLAS for another reason.
    """
    unused = {library_name(gap.name) for gap in gaps if gap.kind is GapKind.LIBRARY}
    for package in _development_packages(root):
        if (name := library_name(package)) in unused:
            links = (root.locate(path) for path in root.files_of(package) if path.endswith(".so"))
            own = [interface_number(x.name) for x in links if x and library_name(x.name) == name]
            if own and max(own) < pc.interfaces.get(name, 0):
                yield _Suspect(package, ())


def _development_packages(root: Root) -> list[str]:
    return [package for package in root.added if package.endswith("-dev")]


def _names_in_headers(package: str, root: Root) -> set[str]:
    headers = filter(None, (root.locate(path) for path in root.files_of(package) if "/include/" in path))
    return {name.decode() for path in headers if path.is_file() for name in identifiers_in(path.read_bytes())}
