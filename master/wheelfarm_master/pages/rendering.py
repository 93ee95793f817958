"""The templates' environment, in which whatever is printed is escaped and free of control sequences."""

import functools
import hashlib
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from wheelfarm_common import __version__
from wheelfarm_common.text import printable, without_credentials
from wheelfarm_master.index.offers import file_path
from wheelfarm_master.reports import sentences, wording
from wheelfarm_master.reports.status_json import iso_time

STATIC_FOLDER = Path(__file__).with_name("static")


def _as_text(value: object) -> object:
    if value is None:
        return ""
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return without_credentials(printable(value))
    return value


@functools.cache
def _static(name: str) -> str:
    """A file's path, which changes with its content so that browsers can keep it."""
    return f"static/{name}?v={hashlib.sha256((STATIC_FOLDER / name).read_bytes()).hexdigest()[:10]}"


def _day(moment: datetime) -> str:
    return moment.astimezone(UTC).date().isoformat()


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("wheelfarm_master.pages"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.globals.update(
    static=_static,
    file_path=file_path,
    sentences=sentences,
    reason_titles=wording.REASON_TITLES,
    wheelfarm_version=__version__,
)
_ENVIRONMENT.filters.update(
    ago=wording.ago,
    apt_line=wording.apt_line,
    counted=wording.counted,
    day=_day,
    duration=wording.duration,
    iso_time=iso_time,
    megabytes=wording.megabytes,
    size=wording.size,
    thousands="{:,}".format,
)


def render(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values)
