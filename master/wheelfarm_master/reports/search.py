"""Finding a project by a name that may be partial or misspelt.

It needs no Postgres extension: every name that is one slip away is looked up in an index, and only
parts of names and worse spellings cost a pass over the names.
"""

import difflib
import math
import re
import string
from dataclasses import dataclass

from sqlalchemy import Connection, text

MAX_QUERY_LENGTH = 100
_RESULTS = 30
_SIMILAR_ENOUGH = 0.7

_NEAR = text("""
    SELECT name FROM projects WHERE replace(name, '-', '') = ANY(:spellings)
    UNION
    (SELECT name FROM projects WHERE replace(name, '-', '') LIKE :start
     ORDER BY replace(name, '-', '') LIMIT 200)
""")

_CONTAINING = text("""
    SELECT name FROM projects LEFT JOIN demand ON project_id = id WHERE name LIKE :pattern
    ORDER BY coalesce(recent_downloads + recent_lookups, 0) DESC, octet_length(name), name LIMIT 200
""")

# With LIKE ANY the planner would test the length last, which doubles the time.
_RESEMBLING = text("""
    SELECT name FROM projects
    WHERE octet_length(name) BETWEEN :length - 2 AND :length + 4
      AND (name LIKE :third0 OR name LIKE :third1 OR name LIKE :third2)
      AND octet_length(translate(name, :letters, '')) <= 2
    LIMIT 3000
""")

_DESCRIBED = text("""
    SELECT name, summary, coalesce(recent_downloads + recent_lookups, 0) AS demand,
           EXISTS (SELECT FROM wheels WHERE project_id = projects.id AND removed_at IS NULL)
           AND status <> 'quarantined' AS has_wheels
    FROM projects LEFT JOIN demand ON demand.project_id = projects.id WHERE name = ANY(:names)
""")


@dataclass(frozen=True)
class Hit:
    name: str
    summary: str | None
    demand: int
    has_wheels: bool


def _slips(letters: str) -> set[str]:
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


def _resembling(connection: Connection, letters: str) -> set[str]:
    """Two slips leave a third of a word whole, and bring in at most two foreign letters."""
    length = len(letters)
    thirds = {
        f"third{part}": f"%{letters[length * part // 3 : length * (part + 1) // 3]}%" for part in range(3)
    }
    names = connection.scalars(_RESEMBLING, {"length": length, "letters": f"{letters}-"} | thirds)
    return set(difflib.get_close_matches(letters, names.all(), _RESULTS, _SIMILAR_ENOUGH))


def _score(letters: str, hit: Hit) -> float:
    """The name itself comes first. After it, what people use beats what is merely spelt alike."""
    if hit.name.replace("-", "") == letters:
        return math.inf
    return _likeness(letters, hit.name) + 0.05 * math.log10(1 + hit.demand) + 0.1 * hit.has_wheels


def search_projects(connection: Connection, query: str, *, thorough: bool = True) -> list[Hit]:
    """Best first. Unless `thorough`, only the index is used."""
    name = re.split("[=<>~!;[]", query[:MAX_QUERY_LENGTH].lower())[0]
    words = re.findall("[a-z0-9]+", name)
    letters = "".join(words)
    if not letters:
        return []
    spellings = _slips(letters) if len(letters) > 2 else {letters}
    names = set(connection.scalars(_NEAR, {"spellings": list(spellings), "start": f"{letters}%"}))
    if thorough and len(letters) > 2:
        names.update(connection.scalars(_CONTAINING, {"pattern": f"%{'%'.join(words)}%"}))
    if thorough and len(letters) > 4 and not names:
        names = _resembling(connection, letters)
    hits = [Hit(*row) for row in connection.execute(_DESCRIBED, {"names": list(names)})]
    return sorted(hits, key=lambda hit: (-_score(letters, hit), hit.name))[:_RESULTS]
