"""pip's requirements and constraints files, and the table that `pip list` prints."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.system.user_files import read_text, suggestion
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.find_links import NO_INDEX
from wheelfarm_master.manifests.locations import expand_variables, is_location, is_piwheels
from wheelfarm_master.manifests.manifest import COMMAND_LINE
from wheelfarm_master.manifests.requirements import MAX_REQUIREMENTS, Entry, Hashes

MAX_NESTING = 50
MAX_OPTIONS_LENGTH = 100_000

_COMMENT = re.compile(r"(?:^|\s)#.*")
_FIRST_OPTION = re.compile(r"(?:^|\s)(?=--?[A-Za-z])")
_EDITABLE = re.compile(r"(?:-e|--editable)(?:\s+|=)(?=[^\s\"'])")
_HASH = re.compile(r"(?:sha(?:1|224|256|384|512)|md5):[0-9a-f]+")
_PIP_LIST_HEADER = re.compile(r"^Package +Version\b(.*)\n+[ \t]*-+ +-[- \t]*$", re.MULTILINE)
# What pasting from a web page and joining files leave behind.
_INVISIBLE = str.maketrans({"\u00a0": " ", "\u202f": " ", "\ufeff": "", "\u200b": "", "\x1a": ""})

_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
}
_INDEX_OPTIONS = {"--index-url", "--pypi-url", "--extra-index-url", "--no-index"}
_BUILD_OPTIONS = {"--config-settings", "--global-option", "--install-option"}
_INSTALLER_OPTIONS = {
    "--hash",
    "--require-hashes",
    "--no-require-hashes",
    "--no-binary",
    "--only-binary",
    "--prefer-binary",
    "--trusted-host",
    "--use-feature",
    "--all-releases",
    "--only-final",
}
_OPTIONS = {"--pre", *_SHORT_OPTIONS.values(), *_INDEX_OPTIONS, *_BUILD_OPTIONS, *_INSTALLER_OPTIONS}
_FLAGS = {"--pre", "--no-index", "--require-hashes", "--no-require-hashes", "--prefer-binary"}


class RequirementsReader:
    """Reads files and those that they include, each once. Call `finish` after the last."""

    def __init__(self, manifest: ManifestDraft) -> None:
        self._manifest = manifest
        self._seen: set[tuple[Path, bool]] = set()
        self._lines = 0
        self._entries: list[tuple[Entry, str, bool]] = []
        self._main_index = ""
        self._extra_indexes: list[str] = []
        self._link_pages: list[str] = []

    def finish(self, default_index: str = "", locate: Callable[[Entry], Entry] = replace) -> None:
        """Take the requirements. As in pip, an index on any line of any file is searched for them all."""
        manifest, links = self._manifest, self._manifest.links
        indexes = [self._main_index or default_index, *self._extra_indexes]
        urls = self._link_pages + ([] if links.is_exclusive else indexes)
        private = next((url for url in urls if url and manifest.indexes.is_private(url)), "")
        if links.is_exclusive and not urls:
            private = NO_INDEX
        if private:
            # So do dependencies and the command's specs. A folder's own files are dealt with once chosen.
            manifest.overrides.indexes += [*((name, "") for name in links.files), ("*", private)]
            for want in [each for wants in manifest.wants.values() for each in wants]:
                if want.origin == COMMAND_LINE and want.name not in links.files:
                    manifest.take(Entry(want.name, index=private), COMMAND_LINE, constraint=True)
        index = next(filter(is_piwheels, urls), "")
        for entry, origin, constraint in self._entries:
            with manifest.reporting(origin, entry.name):
                manifest.take(locate(replace(entry, index=index)), origin, constraint=constraint)

    def read(self, path: Path, text: str, *, constraint: bool = False, depth: int = 0) -> None:
        self._seen.add((Path(os.path.realpath(path)), constraint))
        self._manifest.files.add(Path(os.path.realpath(path)))
        for number, line in logical_lines(_without_pip_list_table(text.translate(_INVISIBLE))):
            self._lines += 1
            if self._lines > MAX_REQUIREMENTS:
                raise UsageError(
                    f"{path} goes past the limit of {MAX_REQUIREMENTS} requirements", "Split it."
                )
            with self._manifest.reporting(f"{path}:{number}"):
                self._read_line(line, path, f"{path}:{number}", constraint, depth)

    def _read_line(self, line: str, path: Path, origin: str, constraint: bool, depth: int) -> None:
        if editable := _EDITABLE.match(line):
            line = _editable_target(line[editable.end() :])
        requirement, *options = _FIRST_OPTION.split(line, maxsplit=1)
        digests = set()
        for option, value in _options("".join(options)):
            if option in ("--requirement", "--constraint"):
                self._include(path, value, constraint=option == "--constraint", depth=depth + 1)
            elif option == "--editable":
                requirement = _editable_target(value)
            elif option == "--hash":
                digests.add(_checked_hash(value))
            else:
                self._take_option(option, value, path, origin)
        if requirement:
            # A location's variables tend to be secrets, so they are expanded only when it is fetched.
            text = requirement if "/" in requirement else expand_variables(requirement)
            # pip starts a relative path from the current folder. An export means the folder that it lies in.
            folders = [Path(), path.parent]
            if entry := self._manifest.parse(text.strip(), origin, folders):
                entry = replace(entry, hashes=Hashes(frozenset(digests))) if digests else entry
                self._entries.append((entry, origin, constraint))

    def _take_option(self, option: str, value: str, path: Path, origin: str) -> None:
        if option == "--pre":
            self._manifest.prereleases = True
        elif option == "--no-index":
            self._manifest.links.is_exclusive = True
        elif option in ("--index-url", "--pypi-url"):
            self._main_index = value
        elif option == "--extra-index-url":
            self._extra_indexes.append(value)
        elif option == "--find-links" and not self._manifest.links.add_folder(value, path.parent):
            # A page of links, or a folder that is not here, may hold any project.
            self._link_pages.append(value)
        elif option in _BUILD_OPTIONS:
            self._manifest.notes.append(f"{origin}: {option} is ignored. A recipe sets how a project builds.")

    def _include(self, parent: Path, name: str, *, constraint: bool, depth: int) -> None:
        if "://" in name:
            raise ValueError(f"Can't include {name}, which is a URL. Download it, and name the file.")
        if depth > MAX_NESTING:
            raise ValueError(f"Files may include one another at most {MAX_NESTING} deep. Flatten them.")
        path = parent.parent / expand_variables(name).replace("\\", "/")
        if (Path(os.path.realpath(path)), constraint) not in self._seen:
            try:
                text = read_requirements_text(path)
            except UsageError as error:
                raise ValueError(str(error)) from None
            self.read(path, text, constraint=constraint, depth=depth)


def read_requirements_text(path: Path) -> str:
    """Requirements are ASCII, so a comment in some other encoding does no harm."""
    text = read_text(path, errors="replace")
    if "\0" in text:
        raise UsageError(f"{path} is not text", "Save it as UTF-8, or name another file.")
    return text


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its continuations and without comments, and the number of its first part."""
    parts: list[str] = []
    for number, physical in enumerate([*text.translate(_INVISIBLE).split("\n"), ""], start=1):
        line = _COMMENT.sub("", physical).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []


def _options(text: str) -> Iterator[tuple[str, str]]:
    """Each option under its long name, with its value."""
    if len(text) > MAX_OPTIONS_LENGTH:
        raise ValueError(f"A line may have at most {MAX_OPTIONS_LENGTH} characters of options. Shorten it.")
    # Doubling keeps the backslashes of a Windows path.
    words = iter(shlex.split(text.replace("\\", "\\\\")))
    for word in words:
        if word[:2] in _SHORT_OPTIONS:
            option, value = _SHORT_OPTIONS[word[:2]], word[2:].removeprefix("=")
        else:
            option, _, value = word.partition("=")
        if option not in _OPTIONS:
            # pip takes any prefix that only one option has.
            longer = [known for known in _OPTIONS if known.startswith(option)]
            if len(longer) != 1:
                raise ValueError(f"Unknown option {option[:100]!r}. {suggestion(option, _OPTIONS)}")
            option = longer[0]
        if option not in _FLAGS and not (value := value or next(words, "")):
            raise ValueError(f"{option} needs a value. Add it, or remove the option.")
        yield option, value


def _editable_target(text: str) -> str:
    """After -e, even a bare word is a folder."""
    return text if is_location(text) or "@" in text else f"./{text}"


def _checked_hash(text: str) -> str:
    if not _HASH.fullmatch(text.lower()):
        raise ValueError(f"{text[:100]!r} is not a hash. Write it as --hash=sha256:DIGITS.")
    return text.lower()


def _without_pip_list_table(text: str) -> str:
    """The table of `pip list` as requirements, each on its own line still. Any other text stays as it is."""
    header = _PIP_LIST_HEADER.search(text)
    if not header:
        return text
    has_folders = header[1].strip().startswith("Editable")
    lines = [""] * text.count("\n", 0, header.end())
    for row in text[header.end() :].split("\n"):
        match row.split(maxsplit=2):
            case [word, *_] if word.startswith(("[notice]", "WARNING:", "#")):
                lines.append("")
            case [name, _, folder] if has_folders:
                lines.append(f"{name} @ {folder.strip()}")
            case [name, version, *_]:
                lines.append(f"{name}=={version}")
            case _:
                lines.append(row)
    return "\n".join(lines)
