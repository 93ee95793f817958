"""The pages about the whole farm: home with its charts, search, and the operator's overview."""

import functools
from datetime import UTC, date, datetime
from urllib.parse import quote

from starlette.responses import RedirectResponse, Response

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_master.audits.records import last_audit
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.reports.activity import DAY, HOUR, Period, daily_downloads, periods, total
from wheelfarm_master.reports.failures import failure_groups
from wheelfarm_master.reports.farm_status import farm_status, job_counts
from wheelfarm_master.reports.job_lists import next_jobs, recent_builds, waiting_jobs
from wheelfarm_master.reports.search import MAX_QUERY_LENGTH, parse_query, search_projects
from wheelfarm_master.reports.status_formats import find_problems
from wheelfarm_master.web.pages.install_lines import describe_target, is_clear_text, login_line
from wheelfarm_master.web.pages.request_context import RequestContext


@frozen
class Bar:
    label: str
    caption: str
    value: float
    failed: float = 0
    """Drawn on top of `value`."""


@frozen
class Chart:
    title: str
    figure: str
    note: str
    bars: list[Bar]
    style: str = ",.0f"
    """The format of a bar's value."""

    @functools.cached_property
    def _top(self) -> float:
        return max(bar.value + bar.failed for bar in self.bars)

    @property
    def peak(self) -> str:
        return format(self._top, self.style)

    def height(self, value: float) -> float:
        """In hundredths of the chart. Anything above nothing can be seen."""
        return round(max(97 * value / max(self._top, 1), 1.5), 1) if value else 0


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"


def _day(day: date) -> str:
    return f"{day.day} {day:%b}"


def build_charts(periods: list[Period], queued: int) -> list[Chart]:
    is_daily = periods[1].start - periods[0].start == DAY
    span = f"last {len(periods)} {'days' if is_daily else 'hours'}"
    labelled = [(_day(each.start) + ("" if is_daily else f" {each.start:%H:%M}"), each) for each in periods]
    depths = [each.queued or 0 for each in periods]
    depths[-1] = max(depths[-1], queued)
    builds = [
        Bar(at, f"{each.built:,} built, {each.failed:,} failed", each.built, each.failed)
        for at, each in labelled
    ]
    rates = [Bar(at, _percent(each.success_rate), each.success_rate or 0) for at, each in labelled]
    queue = [Bar(at, f"{depth:,} at most", depth) for (at, _), depth in zip(labelled, depths, strict=True)]
    whole = total(periods)
    return [
        Chart("Builds", f"{whole.builds:,}", span, builds),
        Chart("Success rate", _percent(whole.success_rate), span, rates, ".0%"),
        Chart("Queue depth", f"{queued:,}", "now", queue),
    ]


def download_chart(days: dict[date, int]) -> Chart:
    bars = [Bar(_day(day), f"{count:,}", count) for day, count in days.items()]
    return Chart("Downloads", f"{sum(days.values()):,}", f"last {len(days)} days", bars)


_CHARTED_DAYS = 30
_LISTED_JOBS = 10


def home(context: RequestContext) -> Response:
    with context.farm.database.connect() as connection:
        counts = job_counts(connection).by_state
        history = periods(connection, DAY, _CHARTED_DAYS)
        # A young farm has more to show by the hour.
        if not any(day.builds for day in history[:-2]):
            history = periods(connection, HOUR, 48)
        downloads = daily_downloads(connection, _CHARTED_DAYS)
        recent = recent_builds(connection, _LISTED_JOBS)
    setups = [
        (target.name, describe_target(target), context.install_lines(target.name).set_up())
        for target in context.targets
    ]
    has_armv6 = any(target.architecture == "armv6l" for target in context.targets)
    charts = [*build_charts(history, counts[State.QUEUED] + counts[State.WAITING]), download_chart(downloads)]
    return context.page(
        "home.html",
        setups=setups,
        login_line=login_line(context.url),
        is_clear_text=is_clear_text(context.url),
        has_armv6=has_armv6,
        charts=charts,
        recent=recent,
    )


def search(context: RequestContext) -> Response:
    typed = context.request.query_params.get("q", "")[:MAX_QUERY_LENGTH]
    query = parse_query(typed)
    with context.farm.database.connect() as connection:
        hits = search_projects(connection, query.name, context.farm.settings.keep_deleted)
    is_known = any(hit.name == query.name for hit in hits)
    if is_known and query.version:
        return RedirectResponse(
            f"{context.root}/project/{query.name}/{quote(str(query.version), '!+')}/", 302
        )
    return context.page(
        "search.html", query=typed, hits=hits, missing=None if is_known else query.name or typed.strip()
    )


def overview(context: RequestContext) -> Response:
    with context.farm.database.connect() as connection:
        read_at = datetime.now(UTC)
        status = farm_status(connection, context.farm.settings)
        failures_read_at, failures = context.memo.get(
            "failures", lambda: (read_at, failure_groups(connection, status.counts.by_reason))
        )
        upcoming = next_jobs(connection, status.counts.by_target, _LISTED_JOBS)
        upcoming += waiting_jobs(connection, _LISTED_JOBS)
        audit = last_audit(connection)
    return context.page(
        "farm.html",
        read_at=read_at,
        failures_read_at=failures_read_at,
        status=status,
        problems=find_problems(status),
        failures=failures,
        upcoming=upcoming,
        audit=audit,
        priorities={priority.value: priority.name.lower() for priority in Priority},
    )
