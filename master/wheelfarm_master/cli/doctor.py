"""`wheelfarm doctor`: is this machine ready to run a farm?"""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import click

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import without_credentials
from wheelfarm_common.system.host import free_disk_mb
from wheelfarm_master.cli.options import json_option
from wheelfarm_master.cli.output import say, say_json
from wheelfarm_master.config.image_tools import missing_programs
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.config.python_archives import check_interpreter
from wheelfarm_master.config.recipe_files import read_sections, recipe_files
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.farm import open_farm
from wheelfarm_master.storage.s3 import Bucket
from wheelfarm_master.upstream.fetching import fetch_listing
from wheelfarm_master.web.authentication import clear_text_warnings
from wheelfarm_master.web.tls import load_certificate


def _database(settings: Settings) -> str:
    with open_farm(settings) as farm, farm.database.connect() as connection:
        version = ".".join(map(str, connection.dialect.server_version_info or ()))
    return f"PostgreSQL {version}, {'external' if settings.database_url else 'a private cluster'}"


def _disk(settings: Settings) -> str:
    free_mb = free_disk_mb(settings.home)
    if free_mb < settings.min_free_mb:
        raise FarmError(f"Only {free_mb} MiB are free for {settings.home}", "Make room, or run `prune`.")
    return f"{free_mb / 1024:.1f} GiB free for {settings.home}"


def _storage(settings: Settings) -> str:
    if settings.store_url is None:
        return f"folders in {settings.home}"
    Bucket(settings.store_url).test_writing()
    return f"{settings.store_url} takes writes"


def _upstream(settings: Settings) -> str:
    if fetch_listing(settings.upstream, "pip") is None:
        return f"{settings.upstream} answers, but has no pip, which builds need"
    return f"{settings.upstream} answers"


def _recipes(settings: Settings) -> str:
    files = recipe_files(settings)
    for file in files:
        read_sections(file, settings)
    return f"{len(files)} in {settings.home / 'recipes'}"


def _web(settings: Settings) -> str:
    certificate = load_certificate(settings)
    if warnings := [*clear_text_warnings(settings), *(certificate.warnings if certificate else ())]:
        raise FarmError(" ".join(warnings).rstrip("."))
    access = "with a token" if settings.require_token else "with no login"
    return f"{'HTTPS' if certificate else 'HTTP'} on {settings.http}, {access}"


def _images(settings: Settings) -> str:
    pins = [f"{name} is {target.image.digest}" for name, target in settings.targets.items() if target.image]
    if missing := missing_programs():
        return ", ".join([*pins, f"to fetch one, run: sudo apt-get install {' '.join(missing)}"])
    return ", ".join(pins) or "skopeo and umoci are there to fetch one"


def _builds(settings: Settings) -> str:
    """The slave knows what it needs, and the master never imports it, so this asks its command."""
    for target in settings.targets.values():
        if (archive := target.python_archive) and not archive.is_url:
            check_interpreter(target, Path(archive.location))
    done = subprocess.run(
        [sys.executable, "-P", "-m", "wheelfarm_slave", "doctor"],
        env=os.environ | {"WHEELFARM_CACHE": str(settings.cache)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise FarmError(done.stderr.strip().removeprefix("Error: "))
    notes = " ".join(done.stderr.split())
    runnable = [
        name for name, target in settings.targets.items() if target.architecture in done.stdout.split()
    ]
    if settings.default_target not in runnable:
        raise FarmError(
            f"This machine can't run {settings.default_target}",
            "Install qemu-user-static, or qemu-user-binfmt where apt lacks that. Or enroll a slave that can. "
            + notes,
        )
    return f"this machine can build for {', '.join(runnable)}. {notes}"


_CHECKS: dict[str, Callable[[Settings], str]] = {
    "database": _database,
    "disk": _disk,
    "storage": _storage,
    "upstream": _upstream,
    "recipes": _recipes,
    "web": _web,
    "images": _images,
    "builds": _builds,
}


@click.command()
@json_option
def doctor(as_json: bool) -> int:
    """Check the settings, the database, the disk, upstream, the recipes, HTTPS and the sandbox.

    \b
    Example:
      wheelfarm doctor
    """
    settings = load_settings()
    findings = []
    for name, check in _CHECKS.items():
        try:
            passed, detail = True, check(settings)
        except (FarmError, OSError) as error:
            passed, detail = False, str(error)
        findings.append({"check": name, "ok": passed, "detail": without_credentials(detail)})
        if not as_json:
            say(f"{'ok' if passed else 'PROBLEM':<8}{name}: {detail}")
    if as_json:
        say_json(findings)
    return int(not all(finding["ok"] for finding in findings))
