"""Every setting, with its default. docs/reference/settings.md says what each means."""

import configparser
import contextlib
import functools
import importlib.util
import os
import re
import sys
from dataclasses import field
from pathlib import Path

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.builds import Limits
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import BUILT_IN_TARGETS, Target
from wheelfarm_common.model.text import without_credentials
from wheelfarm_common.system.host import default_cache
from wheelfarm_master.config.targets import unknown_target_remedy


@frozen
class Settings:
    home: Path
    cache: Path = field(default_factory=default_cache)
    database_url: str | None = None
    store_url: str | None = None
    http: Address = field(default=Address("127.0.0.1", 8080))
    listen: Address = field(default=Address("127.0.0.1", 5555))
    public_url: str | None = None
    require_token: bool = False
    tls_certificate: Path | None = None
    tls_key: Path | None = None

    upstream_setting: str | None = None
    upstream_mirrors: tuple[str, ...] = ()
    poll_interval: float = 60
    poll_concurrency: int = 8
    merge_upstream: bool = True
    keep_deleted: bool = False
    always_tag: bool = False
    bundle_libraries: bool = False
    test_published: bool = False

    default_target: str = "bookworm-armv7l"
    targets: dict[str, Target] = field(default_factory=lambda: dict(BUILT_IN_TARGETS))

    lease: float = 60
    build_timeout: int = 10800
    test_timeout: int = 600
    build_disk_mb: int = 20480
    build_processes: int = 1024
    log_limit_mb: int = 64
    min_free_mb: int = 256
    refresh_days: int = 7

    export_dir: Path | None = None
    access_log: Path | None = None
    retention_days: int | None = None
    advisories: tuple[str, ...] = ()

    build_on_request: bool = False
    request_allow: tuple[str, ...] = ()
    request_deny: tuple[str, ...] = ()
    requests_per_hour: int = 60
    request_queue_limit: int = 100

    @functools.cached_property
    def upstream(self) -> str:
        """The simple index's URL, ending in a slash. It may hold credentials: never show it."""
        url = self.upstream_setting or configured_index()
        if not url.lower().startswith(("http://", "https://")):
            raise UsageError(
                f"pip's index, {without_credentials(url)}, is not an http or https URL",
                "Set WHEELFARM_UPSTREAM to one that is.",
            )
        return url.rstrip("/") + "/"

    @property
    def limits(self) -> Limits:
        return Limits(
            self.build_timeout,
            self.log_limit_mb * 2**20,
            self.build_disk_mb,
            self.build_processes,
            self.test_timeout,
        )

    def tags_first_builds(self, target: Target) -> bool:
        return self.always_tag if target.always_tag is None else target.always_tag

    def target(self, name: str | None = None) -> Target:
        """A target by name, or the default one."""
        name = self.default_target if name is None else name
        if name not in self.targets:
            raise UsageError(f"Unknown target {name!r}", unknown_target_remedy(name, self.targets))
        return self.targets[name]


def _configuration_files() -> list[Path]:
    """pip's files, from the weakest to the strongest."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [*(Path(folder, "pip/pip.conf") for folder in shared), Path("/etc/pip.conf")]
    if not (chosen and Path(chosen).exists()):
        personal = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files += [Path.home() / ".pip/pip.conf", personal / "pip/pip.conf"]
    files.append(Path(sys.prefix, "pip.conf"))
    return [*files, Path(chosen)] if chosen else files


def configured_index() -> str:
    if url := os.environ.get("PIP_INDEX_URL"):
        return url
    parser = configparser.RawConfigParser()
    parser.optionxform = lambda option: option.lower().replace("_", "-")  # type: ignore[method-assign, assignment]
    for file in _configuration_files():
        with contextlib.suppress(configparser.Error, UnicodeError):
            parser.read(file, encoding="utf-8")
    for section in ("install", "global"):
        if url := parser.get(section, "index-url", fallback=""):
            return url
    return public_index()


@functools.cache
def public_index() -> str:
    """pypi-simple's constant, from its source: importing that package takes a fifth of a second."""
    spec = importlib.util.find_spec("pypi_simple")
    assert spec and spec.origin
    if found := re.search(
        r'^PYPI_SIMPLE_ENDPOINT\b.*= "(https://.+)"$', Path(spec.origin).read_text("utf-8"), re.MULTILINE
    ):
        return found[1]
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT
