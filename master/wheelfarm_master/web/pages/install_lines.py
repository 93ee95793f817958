"""The lines that visitors copy: setting an installer up, and installing a release."""

import json
import shlex
from collections.abc import Sequence
from urllib.parse import urlsplit

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import apt_line
from wheelfarm_master.db.tokens import USER
from wheelfarm_master.web.authentication import is_loopback

_SYSTEMS = {
    "armv6l": "32-bit ARMv6",
    "armv7l": "32-bit ARMv7",
    "aarch64": "64-bit ARM",
    "x86_64": "64-bit PC",
}

# From Debian 12 on, nothing may be installed into the system's Python. Poetry and PDM make their own.
_VIRTUAL_ENVIRONMENT = "{} -m venv ~/env && source ~/env/bin/activate"
_UV_FILE = "~/.config/uv/uv.toml"


def describe_target(target: Target) -> str:
    return f"{target.suite.capitalize()}, {_SYSTEMS[target.architecture]}, Python {target.python_minor}"


def is_clear_text(site: str) -> bool:
    """Whether requests to this address cross a network unencrypted."""
    parts = urlsplit(site)
    return parts.scheme != "https" and not is_loopback(parts.hostname or "")


def login_line(site: str) -> str:
    """Every installer reads ~/.netrc. A token there stays out of URLs, lock files and the shell's history."""
    entry = shlex.quote(f"\\nmachine {urlsplit(site).hostname} login {USER} password %s\\n")
    return f"read -rsp 'Token: ' token && (umask 077; printf {entry} \"$token\" >> ~/.netrc)"


@frozen
class InstallLines:
    """Shell commands for one target's index, by installer."""

    site: str
    target: str
    merged: bool
    """An index that merges upstream's files replaces upstream, and any other goes beside it."""
    python: str = "python3"
    """The command that starts the target's Python."""

    def set_up(self) -> dict[str, str]:
        """Settings that last. Running the lines again, for another target too, replaces them."""
        pip = [
            self.merged and f"pip config set global.index-url {self._index}",
            # Raspberry Pi OS names an extra index, whose file pip takes when the names are equal. An empty
            # value does not override that in every version of pip, and the farm's own URL does.
            f"pip config set global.extra-index-url {self._index}",
            self._plain_host and f"pip config set global.trusted-host {self._plain_host}",
        ]
        uv = [
            f"mkdir -p ~/.config/uv && touch {_UV_FILE}",
            f"sed -i '/^# wheelfarm$/,/^default/d' {_UV_FILE}",
            f"cat >> {_UV_FILE} <<'END'\n\n# wheelfarm\n[[index]]",
            f"url = {json.dumps(self._url, ensure_ascii=False)}\ndefault = {json.dumps(self.merged)}\nEND",
        ]
        environment = _VIRTUAL_ENVIRONMENT.format(self.python)
        return {
            "pip": _script(environment, *pip),
            "uv": _script(environment, *uv),
            "Poetry": self._poetry_source,
            "PDM": self._pdm_source,
        }

    def install(self, requirement: str, debian_packages: Sequence[str] = ()) -> dict[str, str]:
        """Lines that need no earlier set-up."""
        spec, apt = shlex.quote(requirement), bool(debian_packages) and apt_line(debian_packages)
        # A flag would only add to the extra indexes in pip.conf. The variable replaces them.
        if self.merged:
            pip = f"PIP_EXTRA_INDEX_URL=' ' pip install {spec} --index-url {self._index}"
        else:
            pip = f"PIP_EXTRA_INDEX_URL={self._index} pip install {spec}"
        uv = f"uv pip install {spec} --{'default-' if self.merged else ''}index {self._index}"
        return {
            "pip": _script(apt, f"{pip} --trusted-host {self._plain_host}" if self._plain_host else pip),
            "uv": _script(apt, uv),
            "Poetry": _script(apt, self._poetry_source, f"poetry add {spec}"),
            "PDM": _script(apt, self._pdm_source, f"pdm add {spec}"),
        }

    @property
    def _url(self) -> str:
        return f"{self.site}/{self.target}/simple/"

    @property
    def _index(self) -> str:
        return shlex.quote(self._url)

    @property
    def _plain_host(self) -> str:
        """The host that pip and PDM must be told to trust: they refuse plain HTTP to another machine."""
        return shlex.quote(urlsplit(self.site).netloc) if is_clear_text(self.site) else ""

    @property
    def _poetry_source(self) -> str:
        farm = f"poetry source add --priority=primary wheelfarm {self._index}"
        return _script(farm, not self.merged and "poetry source add pypi")

    @property
    def _pdm_source(self) -> str:
        source = "pypi" if self.merged else "pypi.wheelfarm"
        trust = self._plain_host and f"pdm config {source}.verify_ssl false"
        return _script(f"pdm config {source}.url {self._index}", trust)


def _script(*lines: str | bool) -> str:
    return "\n".join(line for line in lines if isinstance(line, str) and line)
