"""The pages about the whole farm: home, search, and the operator's overview."""

from starlette.responses import Response

from wheelfarm_common.outcomes import State
from wheelfarm_master.pages.charts import build_charts, download_chart
from wheelfarm_master.pages.commands import describe_target, setup_lines
from wheelfarm_master.pages.visits import Visit
from wheelfarm_master.queue.jobs import Priority
from wheelfarm_master.reports.activity import DAY, HOUR, daily_downloads, periods
from wheelfarm_master.reports.failures import failure_groups
from wheelfarm_master.reports.jobs import next_jobs, recent_builds, waiting_jobs
from wheelfarm_master.reports.problems import find_problems
from wheelfarm_master.reports.search import MAX_QUERY_LENGTH, search_projects
from wheelfarm_master.reports.status import farm_status, job_counts

_CHARTED_DAYS = 30
_LISTED_JOBS = 10


def home(visit: Visit) -> Response:
    settings = visit.farm.settings
    with visit.farm.database.connect() as connection:
        counts = job_counts(connection).by_state
        history = periods(connection, DAY, _CHARTED_DAYS)
        # A young farm has more to show by the hour.
        if not any(day.builds for day in history[:-2]):
            history = periods(connection, HOUR, 48)
        downloads = daily_downloads(connection, _CHARTED_DAYS)
        recent = recent_builds(connection, _LISTED_JOBS)
    targets = sorted(settings.targets.values(), key=lambda target: target.name != settings.default_target)
    setups = [
        (
            target.name,
            describe_target(target),
            setup_lines(visit.url, target.name, merged=settings.merge_upstream),
        )
        for target in targets
    ]
    charts = [*build_charts(history, counts[State.QUEUED] + counts[State.WAITING]), download_chart(downloads)]
    return visit.page("home.html", setups=setups, charts=charts, recent=recent)


def search(visit: Visit) -> Response:
    query = visit.request.query_params.get("q", "")[:MAX_QUERY_LENGTH]
    with visit.farm.database.connect() as connection:
        hits = search_projects(connection, query)
    return visit.page("search.html", query=query, hits=hits, is_missing=False)


def overview(visit: Visit) -> Response:
    with visit.farm.database.connect() as connection:
        status = farm_status(connection, visit.farm.settings)
        failures = visit.memo.get("failures", lambda: failure_groups(connection, status.counts.by_reason))
        upcoming = next_jobs(connection, status.counts.by_target, _LISTED_JOBS)
        upcoming += waiting_jobs(connection, _LISTED_JOBS)
    return visit.page(
        "farm.html",
        status=status,
        problems=find_problems(status),
        failures=failures,
        upcoming=upcoming,
        priorities={priority.value: priority.name.lower() for priority in Priority},
    )
