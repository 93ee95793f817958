"""The lines that visitors copy: setting an installer up, and installing a release."""

import shlex
from urllib.parse import urlsplit

from wheelfarm_common.model.targets import Target

_SYSTEMS = {
    "armv6l": "32-bit ARMv6",
    "armv7l": "32-bit ARMv7",
    "aarch64": "64-bit ARM",
    "x86_64": "64-bit PC",
}


def describe_target(target: Target) -> str:
    return f"{target.suite.capitalize()}, {_SYSTEMS[target.architecture]}, Python {target.python_minor}"


def _untrusted_host(site: str) -> str | None:
    """The host that pip and PDM must be told to trust, since they refuse plain HTTP to another machine."""
    parts = urlsplit(site)
    is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return None if parts.scheme == "https" or is_local else shlex.quote(parts.netloc)


def _index(site: str, target: str) -> str:
    return shlex.quote(f"{site}/{target}/simple/")


def setup_lines(site: str, target: str, *, merged: bool) -> dict[str, str]:
    """By installer. An index that merges upstream's files replaces upstream, and any other goes beside it."""
    index, host = _index(site, target), _untrusted_host(site)
    pdm_source = "pypi" if merged else "pypi.wheelfarm"
    lines: dict[str, list[str | None]] = {
        "pip": [
            f"pip config set global.{'' if merged else 'extra-'}index-url {index}",
            host and f"pip config set global.trusted-host {host}",
        ],
        "uv": [f"export {'UV_DEFAULT_INDEX' if merged else 'UV_INDEX'}={index}"],
        "Poetry": [
            f"poetry source add --priority=primary wheelfarm {index}",
            None if merged else "poetry source add pypi",
        ],
        "PDM": [f"pdm config {pdm_source}.url {index}", host and f"pdm config {pdm_source}.verify_ssl false"],
    }
    return {installer: "\n".join(filter(None, each)) for installer, each in lines.items()}


def pip_line(site: str, target: str, spec: str, *, merged: bool) -> str:
    host = _untrusted_host(site)
    line = f"pip install {shlex.quote(spec)} --{'' if merged else 'extra-'}index-url {_index(site, target)}"
    return f"{line} --trusted-host {host}" if host else line
