"""Every setting, with its default. docs/reference/settings.md says what each means."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

from wheelfarm_common.addresses import Address
from wheelfarm_common.builds import Limits
from wheelfarm_common.errors import UsageError
from wheelfarm_common.folders import default_cache
from wheelfarm_common.targets import BUILT_IN_TARGETS, Target
from wheelfarm_common.text import without_credentials
from wheelfarm_common.typed_files import suggestion
from wheelfarm_master.settings.pip_index import configured_index


@dataclass(frozen=True)
class Settings:
    home: Path
    cache: Path = field(default_factory=default_cache)
    database_url: str | None = None
    http: Address = field(default=Address("127.0.0.1", 8080))
    listen: Address = field(default=Address("127.0.0.1", 5555))
    public_url: str | None = None

    upstream_setting: str | None = None
    poll_interval: float = 60
    poll_concurrency: int = 8
    merge_upstream: bool = True

    default_target: str = "bookworm-armv7l"
    targets: dict[str, Target] = field(default_factory=lambda: dict(BUILT_IN_TARGETS))

    lease: float = 60
    build_timeout: int = 10800
    build_disk_mb: int = 20480
    build_processes: int = 1024
    log_limit_mb: int = 64
    min_free_mb: int = 256

    export_dir: Path | None = None
    access_log: Path | None = None
    retention_days: int | None = None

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
        return Limits(self.build_timeout, self.log_limit_mb * 2**20, self.build_disk_mb, self.build_processes)

    def target(self, name: str | None = None) -> Target:
        """A target by name, or the default one."""
        name = self.default_target if name is None else name
        if name not in self.targets:
            raise UsageError(f"Unknown target {name!r}", suggestion(name, self.targets))
        return self.targets[name]
