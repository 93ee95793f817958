"""Counting downloads, and what the farm does with the counts."""

import dataclasses
import threading
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine, select, text

from tests.support.browser import visitor
from tests.support.commands import wait_for
from tests.support.nginx import nginx
from tests.support.records import MISSING_HEADER, Records
from tests.support.site import publish
from tests.support.threads import in_background
from wheelfarm_master.db.tables import activity, demand, downloads, jobs
from wheelfarm_master.index.export import write_export
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.reports.activity import HOUR, periods, total
from wheelfarm_master.runtime.periodic_tasks import UsageUpdater, run_downloads
from wheelfarm_master.web.downloads.access_log import count_access_log
from wheelfarm_master.web.downloads.counts import DownloadCounter
from wheelfarm_master.web.downloads.demand import age_demand, sample_activity


@pytest.fixture
def records(farm):
    return Records(farm)


def rows(farm, query):
    with farm.database.connect() as connection:
        return connection.execute(query).all()


def line(wheel, days_ago=0):
    time = datetime.now(UTC) - timedelta(days=days_ago)
    return (
        f'192.0.2.7 - - [{time:%d/%b/%Y:%T} +0000] "GET /files/{"/".join(wheel)} HTTP/1.1" 200 5 "-" "pip"\n'
    )


def with_log(farm, path):
    return dataclasses.replace(farm, settings=dataclasses.replace(farm.settings, access_log=path))


def test_the_counter_counts_a_shared_file_once_and_drops_what_is_unknown(farm, records):
    wheel = records.wheel("pkg")
    records.wheel("pkg", target="trixie-armv7l", sha256=wheel[0])
    records.project("quiet")
    with DownloadCounter(farm.database) as counter:
        counter.count(*wheel)
        wait_for(lambda: rows(farm, select(downloads)))
        for each in (wheel, wheel, ("0" * 64, wheel[1]), (wheel[0], "a\0.whl")):
            counter.count(*each)
        counter.count_lookup("nobody")
    with visitor(farm) as visit:
        for encoding in ("gzip", "identity"):
            listed = visit("/packages.json", headers={"accept-encoding": encoding})
            assert listed.headers.get("content-encoding", "identity") == encoding
            assert listed.json() == [["pkg", 3, 3], ["quiet", 0, 0]]


def test_counts_are_kept_through_an_outage(farm, records):
    engine = create_engine(farm.database.url)
    counter = DownloadCounter(engine)
    with engine.connect() as connection:
        backend = connection.scalar(text("SELECT pg_backend_pid()"))
    records.execute(text(f"SELECT pg_terminate_backend({backend}, 5000)"))
    counter.count(*records.wheel("pkg"))
    counter.flush()
    assert rows(farm, select(downloads)) == []
    counter.flush()
    assert rows(farm, select(downloads.c["count"])) == [(1,)]
    engine.dispose()


def test_the_access_log_is_counted_once_across_a_crash_and_a_rotation(farm, records, tmp_path):
    wheel, log = records.wheel("pkg"), tmp_path / "access.log"
    log.write_text(line(wheel, 40) + line(wheel, 1))
    with farm.database.connect() as connection:
        assert count_access_log(connection, log)
        connection.rollback()
    UsageUpdater(with_log(farm, log), threading.Event()).run_once()
    with log.open("a") as file:
        file.write(line(wheel))
    log.rename(tmp_path / "access.log.1")
    log.write_text(line(wheel))
    for _ in range(2):
        UsageUpdater(with_log(farm, log), threading.Event()).run_once()
    assert rows(farm, select(downloads.c["count"]).order_by(downloads.c.day)) == [(1,), (1,), (2,)]
    assert rows(farm, select(demand.c.recent_downloads, demand.c.all_downloads)) == [(3, 4)]
    assert "192.0.2.7" not in str(rows(farm, text("SELECT * FROM farm_state")))


def test_what_the_shipped_nginx_site_serves_is_counted(farm, tmp_path):
    stored = publish(farm, "sample", "1.0")
    write_export(farm, tmp_path / "export")
    with nginx(tmp_path / "nginx", tmp_path / "export") as site:
        [file] = site.page("sample")["files"]
        for method in ("GET", "HEAD", "GET"):
            assert site.get(f"files/{stored.name}/{file['filename']}", method).ok
    UsageUpdater(with_log(farm, tmp_path / "nginx/access.log"), threading.Event()).run_once()
    assert rows(farm, select(demand.c.recent_downloads, demand.c.recent_lookups)) == [(2, 1)]


def test_an_unreadable_access_log_is_reported_once(farm, tmp_path, caplog):
    upkeep = UsageUpdater(with_log(farm, tmp_path / "absent/access.log"), threading.Event())
    upkeep.run_once()
    upkeep.run_once()
    assert caplog.text.count("access_log setting") == 1


def test_demand_promotes_only_the_newest_releases_of_wanted_projects(farm, records):
    wanted = [records.job("wanted", f"1.{9 - turn}", turn=turn) for turn in range(5)]
    records.job("unwanted")
    with DownloadCounter(farm.database) as counter:
        counter.count_lookup("wanted")
    with in_background(run_downloads, farm):
        promoted = wait_for(
            lambda: rows(farm, select(jobs.c.id).where(jobs.c.priority == Priority.FRESH.value))
        )
    assert sorted(job for (job,) in promoted) == wanted[:3]


def test_demand_fades_after_thirty_days(farm, records):
    with DownloadCounter(farm.database) as counter:
        counter.count(*records.wheel("pkg"))
        counter.count_lookup("pkg")
    figures = select(demand.c.recent_downloads, demand.c.recent_lookups, demand.c.all_downloads)
    for days, expected in ((29, (1, 1, 1)), (1, (0, 0, 1))):
        records.execute(
            text(f"UPDATE downloads SET day = day - {days}; UPDATE lookups SET day = day - {days}")
        )
        records.state("demand_day", None)
        with farm.database.begin() as connection:
            age_demand(connection)
        assert rows(farm, figures) == [expected]


def test_sampling_activity_neither_loses_nor_repeats_a_build(farm, records):
    for minutes in (0, 1, 2, 3, 200):
        records.build(f"good{minutes}", at=datetime.now(UTC) - timedelta(minutes=minutes))
    records.build("bad", diagnosis=MISSING_HEADER)
    records.job("later")
    for _ in range(3):
        with farm.database.begin() as connection:
            hours = periods(connection, HOUR, 6)
            assert (total(hours).built, total(hours).failed) == (5, 1)
            sample_activity(connection)
    assert max(hour.queued or 0 for hour in hours) == 1
    assert len(rows(farm, select(activity))) >= 3
