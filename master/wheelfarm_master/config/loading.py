"""Resolving the settings once: a flag beats the environment, which beats wheelfarm.toml."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_common.model.text import without_credentials
from wheelfarm_common.system.host import default_home, user_path
from wheelfarm_common.system.user_files import read_toml, refuse_unknown_keys
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.config.targets import parse_targets, unknown_target_remedy

PREFIX = "WHEELFARM_"
_LARGEST = 10**9


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise ValueError("one line of text")
    return value.strip()


def _folder(value: object) -> Path:
    return user_path(_text(value))


def _seconds(value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = 0
    if not 0 < number <= _LARGEST:
        raise ValueError("a number of seconds above 0")
    return number


def _count(value: object) -> int:
    text = str(value).strip().removesuffix(".0")
    if not text.isdecimal() or len(text) > 10 or not 0 < int(text) <= _LARGEST:
        raise ValueError("a whole number above 0")
    return int(text)


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def _words(value: object) -> tuple[str, ...]:
    items = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of names or patterns")
    return tuple(items)


def _address(value: object) -> Address:
    try:
        return Address.parse(str(value))
    except ValueError:
        raise ValueError("HOST:PORT, such as 127.0.0.1:8080") from None


def _web_url(value: object) -> str:
    try:
        parts = urlsplit(_text(value))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.geturl()
    except ValueError:
        pass
    raise ValueError("an http or https URL, such as https://index.example/simple/")


def _web_urls(value: object) -> tuple[str, ...]:
    try:
        return tuple(map(_web_url, _words(value)))
    except ValueError:
        raise ValueError("a list of http or https URLs") from None


def _urls_or_paths(value: object) -> tuple[str, ...]:
    try:
        return tuple(each if each.startswith("/") else _web_url(each) for each in _words(value))
    except ValueError:
        raise ValueError("a list of http or https URLs, or of absolute paths") from None


def _database_url(value: object) -> str:
    scheme, separator, rest = _text(value).partition("://")
    if not separator or scheme.partition("+")[0] not in ("postgres", "postgresql"):
        raise ValueError("a PostgreSQL URL, such as postgresql://user@host/wheelfarm")
    return f"postgresql+psycopg2://{rest}"


def parse_store_url(value: object) -> str:
    if not (match := re.fullmatch(r"(?i:s3)://([\w.-]{3,255})((?:/[^/?#\s]+)*)/*", _text(value), re.ASCII)):
        raise ValueError("s3://BUCKET or s3://BUCKET/PREFIX. The server's address goes in AWS_ENDPOINT_URL")
    return f"s3://{match[1]}{match[2]}"


PARSERS: dict[str, Callable[[object], object]] = {
    "cache": _folder,
    "database_url": _database_url,
    "store_url": parse_store_url,
    "http": _address,
    "listen": _address,
    "public_url": _web_url,
    "require_token": _switch,
    "tls_certificate": _folder,
    "tls_key": _folder,
    "upstream": _web_url,
    "upstream_mirrors": _web_urls,
    "poll_interval": _seconds,
    "poll_concurrency": _count,
    "merge_upstream": _switch,
    "keep_deleted": _switch,
    "always_tag": _switch,
    "bundle_libraries": _switch,
    "test_published": _switch,
    "default_target": _text,
    "lease": _seconds,
    "build_timeout": _count,
    "test_timeout": _count,
    "build_disk_mb": _count,
    "build_processes": _count,
    "log_limit_mb": _count,
    "min_free_mb": _count,
    "refresh_days": _count,
    "export_dir": _folder,
    "access_log": _folder,
    "retention_days": _count,
    "advisories": _urls_or_paths,
    "build_on_request": _switch,
    "request_allow": _words,
    "request_deny": _words,
    "requests_per_hour": _count,
    "request_queue_limit": _count,
}


def _parse(key: str, value: object, where: str, base: Path) -> object:
    try:
        parsed = PARSERS[key](value)
    except ValueError as error:
        # A password can stand anywhere in a wrongly written one, as in `host=db password=secret`.
        shown = "malformed" if key == "database_url" else without_credentials(repr(value))[:200]
        raise UsageError(f"{where} is {shown}", f"Set it to {error}.") from None
    return base / parsed if isinstance(parsed, Path) else parsed


def load_settings(environment: Mapping[str, str] = os.environ, **flags: Any) -> Settings:
    """The settings in effect. `flags` are parsed values by setting, where None is a flag not given."""
    chosen_home = environment.get(PREFIX + "HOME")
    home = user_path(chosen_home).absolute() if chosen_home else default_home()
    file = home / "wheelfarm.toml"
    table = read_toml(file) if os.path.lexists(file) else {}
    refuse_unknown_keys(table, [*PARSERS, "targets"], str(file))
    variables = {PREFIX + key.upper(): key for key in PARSERS}
    ours = [name for name in environment if name.startswith(PREFIX)]
    refuse_unknown_keys(ours, [*variables, PREFIX + "HOME"], "the environment")

    values: dict[str, Any] = {"targets": BUILT_IN_TARGETS | parse_targets(table.pop("targets", {}), file)}
    for key, value in table.items():
        values[key] = _parse(key, value, f"{key} in {file}", home)
    for variable, key in variables.items():
        if environment.get(variable):
            values[key] = _parse(key, environment[variable], variable, Path.cwd())
    values["upstream_setting"] = values.pop("upstream", None)

    given = {key: value for key, value in flags.items() if value is not None}
    settings = dataclasses.replace(Settings(home, **values), **given)
    if settings.default_target not in settings.targets:
        variable = PREFIX + "DEFAULT_TARGET"
        where = variable if environment.get(variable) else f"default_target in {file}"
        name = settings.default_target
        raise UsageError(
            f"{where} is {name!r}, which is no target", unknown_target_remedy(name, settings.targets)
        )
    return settings
