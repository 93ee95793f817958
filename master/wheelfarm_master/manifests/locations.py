"""Where a requirement comes from, when that is not upstream: a path, a URL, git or a private index."""

import os
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import parse_qs, quote, unquote, urlsplit

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import URL_LOGIN
from wheelfarm_master.config.settings import Settings, public_index

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
# How PDM and Hatch write the project's folder.
_PROJECT_ROOT = re.compile(r"^(?:file:/*)?(?:\$\{PROJECT_ROOT\}|\{root:uri\})")
_SCP_ADDRESS = re.compile(r"[\w.-]+@[\w.-]+:(?!//)")
_HASH_FRAGMENTS = ("sha256", "sha384", "sha512", "sha1", "md5")
# How the public index lays out its files, on a host of their own. Its mirrors keep these paths.
_PUBLIC_FILE = re.compile(r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+$")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def expand_variables(text: str) -> str:
    return _VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], text)


def without_secrets(text: str) -> str:
    """The text without the logins and queries of its URLs. A signed URL has its secret in the query."""
    text = URL_LOGIN.sub(lambda login: login[0] if login[0] == "git@" else "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s#'\"]*", r"\1", text)


def _with_login_escaped(url: str, expand: Callable[[str], str] = str) -> str:
    """A "/", "#" or "?" in a password would end the host for every parser of URLs."""
    return URL_LOGIN.sub(lambda login: quote(expand(login[0][:-1]), safe="%:${}") + "@", url, count=1)


@frozen
class Location:
    """An own source. Its `str` is safe to show and to store."""

    kind: Literal["path", "url", "git", "wheel"]
    """A wheel is one in a folder that --find-links names. Any other is refused."""
    address: str = field(repr=False)
    """An absolute path, or a URL as it was typed: with any login, and with its ${VARIABLES} unexpanded."""
    ref: str = ""
    subdirectory: str = ""
    digest: str = ""
    """From a URL's fragment, as algorithm:hexadecimal."""

    def __post_init__(self) -> None:
        inside = PurePosixPath(self.subdirectory)
        if inside.is_absolute() or ".." in inside.parts:
            raise ValueError(f"The subdirectory {self.subdirectory!r} lies outside its source. Correct it.")
        if self.ref.startswith("-") or self.address.startswith("-") or "\0" in self.address + self.ref:
            raise ValueError(f"{self} is not a valid address. Correct it.")
        object.__setattr__(self, "subdirectory", "/".join(inside.parts))

    @property
    def filename(self) -> str:
        return PurePosixPath(
            unquote(urlsplit(self.address).path) if self.kind == "url" else self.address
        ).name

    @property
    def url(self) -> str:
        """What to fetch: with its variables' values, and so with its secrets."""
        return _with_login_escaped(expand_variables(_with_login_escaped(self.address, expand_variables)))

    @property
    def is_local(self) -> bool:
        return self.address.startswith(("/", "file:")) or ":" not in self.address

    def __str__(self) -> str:
        address = without_secrets(self.address)
        if self.kind == "git":
            address = f"git+{address}" + (f"@{self.ref}" if self.ref else "")
        return address + (f"#subdirectory={self.subdirectory}" if self.subdirectory else "")


def is_location(text: str) -> bool:
    """Whether the text can only be a path or a URL. As in pip, a bare word is a project's name."""
    return text.startswith((".", "~", "{root")) or "/" in text or "\\" in text or is_archive(text)


def is_archive(text: str) -> bool:
    suffixes = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz", ".tar")
    return text.lower().endswith(suffixes)


def parse_location(text: str, folders: Sequence[Path]) -> tuple[Location, str]:
    """A location as pip takes it, and the name in its #egg=. A relative path starts from one of `folders`."""
    text = _with_login_escaped(text)
    address, fragment = re.fullmatch(r"(.*?)(?:#(\w+=.*))?", text, re.DOTALL).groups("")  # type: ignore[union-attr]
    options = {key: values[0] for key, values in parse_qs(fragment).items()}
    subdirectory, egg = options.get("subdirectory", ""), options.get("egg", "")
    if address.startswith(("hg+", "svn+", "bzr+")):
        raise other_version_control(address.partition("+")[0])
    if address.startswith(("git+", "git://", "ssh://")) or _SCP_ADDRESS.match(address):
        return git_location(address, subdirectory=subdirectory), egg
    if address.lower().startswith(("http://", "https://")):
        if re.search(r"\.git(@[^@]+)?$", address):
            return git_location(address, subdirectory=subdirectory), egg
        digest = next((f"{name}:{options[name].lower()}" for name in _HASH_FRAGMENTS if name in options), "")
        return Location("url", address, subdirectory=subdirectory, digest=digest), egg
    return Location("path", str(_path(address, folders)), subdirectory=subdirectory), egg


def location_in(folder: Path, text: str, subdirectory: str = "") -> Location:
    """A path or a URL in a project or lock file, which lies in `folder`."""
    location = parse_location(text, [folder])[0]
    return replace(location, subdirectory=subdirectory or location.subdirectory)


def git_location(url: str, ref: str = "", subdirectory: str = "") -> Location:
    """A ref may also end the URL, after an @."""
    url = _with_login_escaped(url.removeprefix("git+"))
    host = re.match(r"[a-z+]+://[^/]*|[^/:]*:|", url)[0]  # type: ignore[index]
    path, _, own_ref = url[len(host) :].partition("@")
    return Location("git", host + path, ref or unquote(own_ref), subdirectory)


def other_version_control(system: str) -> ValueError:
    return ValueError(f"The farm fetches with git, and not with {system}. Check it out, and name the folder.")


def _path(text: str, folders: Sequence[Path]) -> Path:
    text = expand_variables(_PROJECT_ROOT.sub(".", text))
    if text.startswith("file:"):
        text = unquote(re.sub(r"^file:(//(localhost)?)?", "", text))
    elif "://" in text:
        raise ValueError(f"Can't fetch {without_secrets(text)}. Use an http, https, file or git+ URL.")
    relative = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (Path's raises for an unknown user)
    paths = list(dict.fromkeys(Path(os.path.realpath(folder / relative)) for folder in folders))
    found = [path for path in paths if os.path.isfile(path) or is_project(path)]  # noqa: PTH113
    if len(found) > 1:
        raise ValueError(
            f"{text} may mean {found[0]} or {found[1]}. Run the command in the folder of the file that names"
            " it, or write the full path."
        )
    return (found or paths)[0]


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py", "setup.cfg"))  # noqa: PTH113


@frozen
class KnownIndexes:
    """The indexes on which a name means the same project as on upstream. Any other one is private."""

    urls: Sequence[str] = field(default=(), repr=False)
    target_names: Sequence[str] = ()
    _private: dict[str, bool] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, settings: Settings) -> "KnownIndexes":
        names = (*_LOOPBACK, socket.gethostname(), f"{socket.gethostname()}.local", settings.http.host)
        farms = [f"http://{replace(settings.http, host=name)}" for name in names]
        farms += [settings.public_url] if settings.public_url else []
        own = [f"{farm.rstrip('/')}/simple" for farm in farms]
        return cls([settings.upstream, *settings.upstream_mirrors, *own], list(settings.targets))

    def is_private(self, url: str) -> bool:
        if url not in self._private:
            self._private[url] = not (is_piwheels(url) or self._is_known(_index_key(expand_variables(url))))
        return self._private[url]

    def index_of_file(self, url: str) -> str:
        """Where a lock names a file and no index: its folder, or nothing if that is known."""
        host, port, path = _index_key(url)
        is_on_farm = any(f"/{name}/" in path for name in self.target_names)
        if (
            is_on_farm
            or _PUBLIC_FILE.search(path)
            or (host, port) in [_index_key(each)[:2] for each in self.urls]
        ):
            return ""
        return url.rpartition("/")[0] or url

    def _is_known(self, key: tuple[str, int | None, str]) -> bool:
        host, _, path = key
        # Devices reach the farm under names that it can't know, but a target in the path gives it away.
        if any(path.endswith(f"/{name}/simple") for name in self.target_names):
            return True
        if key in map(_index_key, self.urls):
            return True
        # Old Pipfiles have the public index's former address.
        return host == _index_key(public_index())[0] or host.endswith(".python.org")


def is_piwheels(url: str) -> bool:
    """It has the public index's projects, in wheels of its own making."""
    return _index_key(expand_variables(url))[0].split(".")[-2:-1] == ["piwheels"]


def _index_key(url: str) -> tuple[str, int | None, str]:
    """What two spellings of one index have in common."""
    try:
        parts = urlsplit(url.strip())
        port = None if parts.port in (80, 443) else parts.port
    except ValueError:
        return "", None, url
    host = parts.hostname or ""
    return "localhost" if host in _LOOPBACK else host, port, parts.path.rstrip("/")
