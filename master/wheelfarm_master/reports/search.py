"""Finding a project by a name that may be partial or misspelt.

It needs no Postgres extension: every name that is one typo away is looked up in an index, and only
parts of names and worse spellings cost a pass over the names.
"""

import difflib
import math
import re
import string
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from sqlalchemy import (
    Connection,
    Text,
    any_,
    exists,
    func,
    literal,
    or_,
    select,
    union,
)
from sqlalchemy.dialects.postgresql import ARRAY

from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.db.tables import demand, projects, releases, wheels
from wheelfarm_master.index.withdrawals import is_offered
from wheelfarm_master.reports.activity import RECENT_DEMAND

MAX_QUERY_LENGTH = 400
_MAX_NAME_LENGTH = 100
_RESULTS = 30
_SIMILAR_ENOUGH = 0.7

_NAME = projects.c.name
_LETTERS = func.replace(_NAME, "-", "")
"""The expression of the index `projects_letters`."""
_DEMAND = func.coalesce(RECENT_DEMAND, 0)


@frozen
class Hit:
    name: str
    summary: str | None
    demand: int
    has_wheels: bool


@frozen
class Query:
    name: str
    """Normalised, with hyphens in place of any spaces."""
    version: Version | None = None


_COMMAND = re.compile(r"(?:^|\s)(?:pip[\d.]*|pipx|pipenv|uv|poetry|pdm)\s+(?:install|add|download|wheel)\s")
_OPTION_WITH_VALUE = re.compile(
    r"\s(?:-[ictfG]|--(?:[a-z-]*index(?:-url)?|trusted-host|(?:only|no)-binary|find-links|target|group|python))"
    r"\s+\S+"
)
_PIN = re.compile(r"(?:==?=?|@|\s)\s*(v?\d[\w.!+-]*)$")
_LOCATION = re.compile(r"[^\s=]+(?:[?#]\S*)?")
_FILENAME = re.compile(
    r"(?<![^/\\])(?P<name>[\w.-]+?)-(?P<version>\d[\w.!+]*?)"
    r"(?:(?:-[\w.]+){3,4}\.whl(?:\.metadata)?|\.(?:tar\.\w+|tgz|zip))$"
)
_PROJECT_PAGE = re.compile(r"/(?:project|simple|pypi|p)/(?P<name>[\w.-]+)(?:/(?P<version>\d[\w.!+-]*))?")
_REPOSITORY = re.compile(r"[\w-]\.\w+[/:][\w.-]+/(?P<name>[\w.-]+?)(?:\.git)?(?:[/@]|$)")


def parse_query(typed: str) -> Query:
    """A name as people type or paste it: alone, with a version, as a requirement or in an install command.

    A wheel's or an sdist's filename will do too, and so will the address of a project or of a file.
    """
    text = "".join(filter(str.isprintable, " ".join(typed[:MAX_QUERY_LENGTH].split()))).rstrip(".,?")
    if command := _COMMAND.search(text.lower()):
        words = _OPTION_WITH_VALUE.sub("", f" {text[command.end() :]}").split()
        # Of several requirements the first is taken, with any operator and version that follow it.
        arguments = " ".join(word for word in words if not word.startswith("-"))
        text = re.split(r"(?<=[\w'\"\]]) (?=['\"]?[A-Za-z])", arguments)[0]
    if located := _located(text.strip("'\"`<>")):
        return located
    text = re.sub(r"\[.*?\]|;.*|['\"`‘’“”()]", "", text).strip()  # noqa: RUF001
    name, version = re.split(r"[=<>~@^\[]|!=", text)[0], None
    if (pin := _PIN.search(text)) and name.strip() in (text, text[: pin.start()].strip()):
        name, version = text[: pin.start()], parse_version(pin[1])
    return Query(canonicalize_name("-".join(name.split())), version)


def _located(text: str) -> Query | None:
    """The project in a filename, a path or a URL. None for any other text."""
    if not _LOCATION.fullmatch(text):
        return None
    path = unquote(re.split("[?#]", text)[0])
    if found := _FILENAME.search(path) or _PROJECT_PAGE.search(path):
        return Query(canonicalize_name(found["name"]), parse_version(found["version"] or ""))
    if repository := _REPOSITORY.search(path):
        return Query(canonicalize_name(repository["name"]))
    return None


def parse_version(text: str) -> Version | None:
    try:
        return Version(text) if len(text) <= MAX_QUERY_LENGTH else None
    except InvalidVersion:
        return None


def _within_one_typo(letters: str) -> set[str]:
    """The word, and all that differ from it by one letter dropped, added, changed or swapped."""
    found = {letters}
    for place in range(len(letters) + 1):
        head, tail = letters[:place], letters[place:]
        found |= {head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]}
        for letter in string.ascii_lowercase + string.digits:
            found |= {head + letter + tail, head + letter + tail[1:]}
    return found


def _likeness(letters: str, name: str) -> float:
    return difflib.SequenceMatcher(None, letters, name.replace("-", "")).ratio()


def _near(connection: Connection, letters: str) -> set[str]:
    """Names that start with these letters, or are one typo away from them."""
    spellings = _within_one_typo(letters) if len(letters) > 2 else {letters}
    misspelt = select(_NAME).where(any_(literal(list(spellings), ARRAY(Text))) == _LETTERS)
    longer = select(_NAME).where(_LETTERS.like(f"{letters}%")).order_by(_LETTERS).limit(200)
    return set(connection.scalars(union(misspelt, longer)))


def _containing(connection: Connection, words: list[str]) -> set[str]:
    query = (
        select(_NAME)
        .outerjoin_from(projects, demand)
        .where(_NAME.like(f"%{'%'.join(words)}%"))
        .order_by(_DEMAND.desc(), func.octet_length(_NAME), _NAME)
    )
    return set(connection.scalars(query.limit(200)))


def _resembling(connection: Connection, letters: str) -> set[str]:
    """Two typos leave a third of a word whole, and bring in at most two foreign letters."""
    length = len(letters)
    thirds = (letters[length * part // 3 : length * (part + 1) // 3] for part in range(3))
    query = select(_NAME).where(
        func.octet_length(_NAME).between(length - 2, length + 4),
        # With LIKE ANY the planner would test the length last, which doubles the time.
        or_(*(_NAME.like(f"%{third}%") for third in thirds)),
        func.octet_length(func.translate(_NAME, f"{letters}-", "")) <= 2,
    )
    names = connection.scalars(query.limit(3000))
    return set(difflib.get_close_matches(letters, names.all(), _RESULTS, _SIMILAR_ENOUGH))


def _hits(connection: Connection, names: set[str], keep_deleted: bool) -> list[Hit]:
    own = (wheels.c.project_id == projects.c.id, releases.c.id == wheels.c.release_id)
    has_wheels = exists().where(*own, is_offered(keep_deleted))
    query = select(_NAME, projects.c.summary, _DEMAND, has_wheels).outerjoin_from(projects, demand)
    rows = connection.execute(query.where(any_(literal(list(names), ARRAY(Text))) == _NAME))
    return [Hit(*row) for row in rows]


def _score(letters: str, hit: Hit) -> float:
    """The name itself comes first. After it, what people use beats what is merely spelt alike."""
    if hit.name.replace("-", "") == letters:
        return math.inf
    return _likeness(letters, hit.name) + 0.05 * math.log10(1 + hit.demand) + 0.1 * hit.has_wheels


def search_projects(
    connection: Connection, name: str, keep_deleted: bool, *, thorough: bool = True
) -> list[Hit]:
    """Best first. Unless `thorough`, only the index is used."""
    words = re.findall("[a-z0-9]+", name[:_MAX_NAME_LENGTH].lower())
    letters = "".join(words)
    if not letters:
        return []
    names = _near(connection, letters)
    if thorough and len(letters) > 2:
        names |= _containing(connection, words)
    if thorough and len(letters) > 4 and not names:
        names = _resembling(connection, letters)
    hits = _hits(connection, names, keep_deleted)
    return sorted(hits, key=lambda hit: (hit.name != name, -_score(letters, hit), hit.name))[:_RESULTS]
