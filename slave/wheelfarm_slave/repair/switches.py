"""The variable by which a setup.py chooses its own copy of a library. The script is parsed, not run."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator

_MAX_SCRIPT_CHARACTERS = 200_000
_MAX_CONDITIONS = 300
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]{1,60}")
_VALUE = re.compile(r"[\w.-]{1,30}")
_NAMED_FOR_IT = re.compile(r"BUNDL|VENDOR|EMBED|INTERNAL|STATIC|USE_SYSTEM")
_NOT_A_SWITCH = re.compile(r"(?:PATH|DIRS?|PREFIX|HOME|ROOT|FLAGS|LIBS|VERSION)$|DEBUG|^C(?:C|XX)$")
_OWN_CODE = re.compile(r"\.(?:c|cc|cpp|cxx|a)$|vendor|bundled|third.?party", re.IGNORECASE)
_OFF = ("", "0", "false", "no", "off")


def bundling_switches(script: str, library: str) -> list[str]:
    """Settings, as NAME=VALUE, that may make the script compile the library instead of linking the system's.

    A switch that only drops the extension or the feature is not offered: its branch compiles nothing.
    """
    if len(script) > _MAX_SCRIPT_CHARACTERS or not re.search(r"environ|getenv", script):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(script)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    assigned = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    found: list[str] = []
    for choice in [node for node in nodes if isinstance(node, ast.If | ast.IfExp)][:_MAX_CONDITIONS]:
        names = {node.id for node in ast.walk(choice.test) if isinstance(node, ast.Name)}
        condition = [choice.test, *(assigned[name] for name in sorted(names & assigned.keys()))]
        for name in _strings(condition):
            is_variable = _VARIABLE.fullmatch(name) and not _NOT_A_SWITCH.search(name)
            if is_variable and (_NAMED_FOR_IT.search(name) or _chooses_own_copy(choice, library)):
                found.append(f"{name}={_other_value(name, condition)}")
    return list(dict.fromkeys(found))


def _chooses_own_copy(choice: ast.If | ast.IfExp, library: str) -> bool:
    branches = [
        [text.lower() for text in _strings(part if isinstance(part, list) else [part])]
        for part in (choice.body, choice.orelse)
    ]
    is_about_it = any(library in text for branch in branches for text in branch)
    return is_about_it and any(library not in each and any(map(_OWN_CODE.search, each)) for each in branches)


def _other_value(name: str, condition: list[ast.expr]) -> str:
    """A value that takes the branch which an unset variable does not."""
    nodes = [node for each in condition for node in ast.walk(each)]
    calls = [node.args for node in nodes if isinstance(node, ast.Call) and len(node.args) == 2]
    defaults = [args[1] for args in calls if name in _strings(args[:1])]
    default = next((str(each.value or "") for each in defaults if isinstance(each, ast.Constant)), "")
    compared = _strings(each for node in nodes if isinstance(node, ast.Compare) for each in node.comparators)
    values = [value for value in compared if _VALUE.fullmatch(value)]
    if values and default not in values:
        return values[0]
    return "1" if default.lower() in _OFF else "0"


def _strings(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        for each in ast.walk(node):
            if isinstance(each, ast.Constant) and isinstance(each.value, str):
                yield each.value
