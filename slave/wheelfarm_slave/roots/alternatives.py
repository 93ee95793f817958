"""The links that update-alternatives would make, read from maintainer scripts without running them.

They give a root its `cc`, `awk` and `f95`, and its BLAS and LAPACK.
"""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

_INSTALL = re.compile(r"update-alternatives\b[^\n;|&]*--install[^\n;|&]*")
_ASSIGNMENT = re.compile(r"""^\s*(\w+)=["']?([\w./+-]+)["']?\s*$""", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


@dataclass(frozen=True)
class Alternative:
    name: str
    priority: int
    links: dict[str, str]
    """Where each link leads: the main one and those that follow it."""


def read_alternatives(script: str) -> list[Alternative]:
    """The alternatives that a postinst script installs. One that only a shell could work out is left out."""
    variables = dict(_ASSIGNMENT.findall(script))
    text = _VARIABLE.sub(lambda match: variables.get(match[1], "$"), script.replace("\\\n", " "))
    found = []
    for command in _INSTALL.findall(text):
        try:
            words = shlex.split(command, comments=True)
            link, name, path, priority, *rest = words[words.index("--install") + 1 :]
            followers = {rest[at + 1]: rest[at + 3] for at, word in enumerate(rest) if word == "--slave"}
            links = {link: path, **followers}
            links = {link: path for link, path in links.items() if _is_plain(link) and _is_plain(path)}
            found.append(Alternative(name, int(priority), links))
        except (ValueError, IndexError):
            continue
    return [alternative for alternative in found if alternative.links]


def choose_alternatives(candidates: Iterable[Alternative]) -> dict[str, Alternative]:
    """For each name, the candidate with the highest priority."""
    return {each.name: each for each in sorted(candidates, key=lambda each: each.priority)}


def _is_plain(path: str) -> bool:
    return path.startswith("/") and not re.search(r"[$`]|\.\.", path)
