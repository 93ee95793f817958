"""A farm whose files are in a bucket: machines with nothing in common but that and the database."""

import contextlib
import hashlib
import http.server
import random
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.commands import wait_for, wheelfarm
from tests.support.records import MISSING_HEADER, Records
from tests.support.s3 import BUCKET
from tests.support.site import serving
from tests.support.slaves import FakeSlave, answering_slave, enrol, queue_job, running_master, wait_for_state
from tests.support.wheels import make_wheel
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm
from wheelfarm_master.index.export import write_export
from wheelfarm_master.operations import pruning
from wheelfarm_master.operations.checking.farm_check import check_farm
from wheelfarm_master.queue.slaves import master_keys
from wheelfarm_master.reports.farm_status import farm_status
from wheelfarm_master.storage.s3 import Bucket, StorageAwayError

WHEEL = "good-1.0-py3-none-any.whl"


@pytest.fixture
def environment(environment, s3):
    return environment | {"WHEELFARM_STORE_URL": s3.store_url}


@pytest.fixture
def elsewhere(farm, environment, tmp_path):
    """Opens the same farm from another machine, which has a home of its own."""
    return lambda: open_farm(load_settings(environment | {"WHEELFARM_HOME": str(tmp_path / "elsewhere")}))


@pytest.fixture
def used_farm(farm):
    """Attempt 1 built `good`, and attempt 2 failed on `bad`. No master is running."""
    config = enrol(farm, "pi", "127.0.0.1:1")
    with running_master(farm) as master, FakeSlave(replace(config, masters=(str(master.address),))) as slave:
        queue_job(farm, "good")
        slave.succeed(slave.connect().take())
        queue_job(farm, "bad")
        slave.fail(slave.take(), Reason.COMPILE_ERROR)
    return farm


def status(farm):
    with farm.database.connect() as connection:
        return farm_status(connection, farm.settings)


def kinds(farm, **options):
    return [finding.problem.kind for finding in check_farm(farm, **options)]


def test_another_machine_serves_the_wheels_and_logs(used_farm, elsewhere, s3):
    assert s3.keys("logs") == ["logs/0/1.log", "logs/0/2.log"]
    assert not {"files", "logs"} & {path.name for path in used_farm.settings.home.iterdir()}
    with elsewhere() as other, serving(other) as site:
        url = site.files("good")[WHEEL]["url"]
        content = site.get(url).content
        assert hashlib.sha256(content).hexdigest() in url
        part = site.get(url, range="bytes=5-9")
        assert (part.status_code, part.content) == (206, content[5:10])
        assert site.get(url, range="bytes=5-9", if_range='"other"').content == content
        assert site.get(url, range=f"bytes={len(content)}-").status_code == 416
        assert site.get(url, "HEAD").headers["content-length"] == str(len(content))
        assert "it did not build" in site.get("build/2/").text

        with s3.cut():
            assert [site.get(each).status_code for each in (url, "build/2/", "simple/good/")] == [
                503,
                503,
                200,
            ]
        assert site.get(url).content == content

        s3.put(s3.keys("files")[0], content[::-1])
        assert site.get(url).status_code == 500
        assert status(other).damaged_wheels == (WHEEL,)


def test_a_standby_with_an_empty_home_has_the_key_and_the_recipes(farm, elsewhere):
    config = enrol(farm, "pi", "127.0.0.1:1")
    recipes = farm.settings.home / "recipes"
    with elsewhere() as other:
        assert master_keys(other.settings.home) == master_keys(farm.settings.home)
        with running_master(farm):
            recipes.mkdir()
            (recipes / "good.toml").write_text("timeout = 77")
        with (
            running_master(other) as master,
            FakeSlave(replace(config, masters=(str(master.address),))) as slave,
        ):
            job = queue_job(other, "good")
            assign = slave.connect().take()
            assert assign.order.recipe.timeout == 77
            slave.succeed(assign)
            wait_for_state(other, job, State.BUILT)
        (other.settings.home / "recipes/good.toml").unlink()
    with elsewhere(), open_farm(farm.settings):
        assert not (recipes / "good.toml").exists()


def test_a_log_is_read_from_elsewhere_while_it_grows_and_while_it_moves(farm, elsewhere, s3):
    records = Records(farm)
    attempt = records.start(records.job("slow"))
    content = random.Random(1).randbytes(900_000)
    # Chunks may come twice, and cut otherwise.
    for start, end in [(0, 10), (0, 400_000), (10, 20), (300_000, 900_000)]:
        farm.logs.write(attempt, start, content[start:end])
    farm.logs.archive()
    assert s3.keys("logs") == []
    with elsewhere() as other, other.logs.open(attempt) as log:
        assert other.logs.size(attempt) == len(content)
        assert other.logs.log(attempt).read(399_990, 20) == content[399_990:400_010]
        beginning = log.read(5)
        with farm.database.begin() as connection:
            connection.exec_driver_sql("UPDATE attempts SET outcome = 'lost', finished_at = now()")
        farm.logs.archive()
        assert beginning + log.read() == content
        farm.logs.write(attempt, len(content), b"too late")
        farm.logs.archive()
        assert other.logs.log(attempt).read() == content
    assert s3.keys("logs") == [f"logs/0/{attempt}.log"]


def test_the_farm_pauses_while_the_bucket_is_away_and_loses_nothing(farm, s3, tmp_path):
    with running_master(farm) as master:
        with s3.cut():
            with pytest.raises(StorageAwayError):
                farm.files.find("ab" * 32)
            wait_for(lambda: s3.store_url in (status(farm).paused or ""))
        wait_for(lambda: not status(farm).paused)
        with FakeSlave(enrol(farm, "pi", master.address)) as slave:
            job = queue_job(farm, "good")
            assign = slave.connect().take()
            with ThreadPoolExecutor(1) as pool:
                with s3.cut():
                    accepted = pool.submit(slave.succeed, assign, make_wheel(tmp_path, "good", "1.0"))
                    wait_for(lambda: status(farm).paused)
                    assert not accepted.done()
                    assert status(farm).damaged_wheels == ()
                accepted.result()
        assert wait_for_state(farm, job, State.BUILT).attempt == assign.attempt
        with answering_slave(farm, master):
            wait_for_state(farm, queue_job(farm, "next"), State.BUILT)
    assert kinds(farm) == []


def test_export_and_check_work_on_a_bucket(used_farm, s3, tmp_path):
    farm = replace(used_farm, settings=replace(used_farm.settings, export_dir=tmp_path / "export"))
    write_export(farm, tmp_path / "export")
    assert kinds(farm) == []
    s3.delete(s3.keys("files")[0])
    s3.delete("logs/0/2.log")
    s3.put("logs/12/12345.log", b"from after the backup")
    assert kinds(farm, repair=True) == ["missing-wheel", "logs-ahead", "missing-log"]
    assert kinds(farm) == []


def test_prune_works_on_a_bucket(used_farm, s3, monkeypatch):
    (published,) = s3.keys("files")
    s3.put(f"files/ab/{'ab' * 32}", b"stored, and never committed")
    s3.put("files/notes.txt", b"not the farm's")
    assert pruning.prune(used_farm, 0).files.count == 0
    assert s3.keys("logs") == ["logs/0/1.log"]
    monkeypatch.setattr(pruning.Sweep, "cut_off", lambda *_, **__: float("inf"))
    pruned = pruning.prune(used_farm, 0)
    assert (pruned.files.count, pruned.warning) == (1, None)
    assert s3.keys("files") == [published, "files/notes.txt"]
    assert kinds(used_farm) == []


def test_prune_says_that_a_bucket_with_versioning_frees_nothing(environment, s3):
    s3.client.create_bucket(Bucket="wheelfarm-versioned")
    s3.client.put_bucket_versioning(
        Bucket="wheelfarm-versioned", VersioningConfiguration={"Status": "Enabled"}
    )
    versioned = s3.store_url.replace(BUCKET, "wheelfarm-versioned")
    with open_farm(load_settings(environment | {"WHEELFARM_STORE_URL": versioned})) as farm:
        Records(farm).build("bad", diagnosis=MISSING_HEADER, log="error\n")
        assert "frees no space" in pruning.prune(farm, 0, dry_run=True).warning


@pytest.mark.parametrize(("setting", "refusals", "requests"), [(None, 3, 4), ("7", 6, 7), ("1", 1, 1)])
def test_a_busy_server_is_asked_as_often_as_the_aws_settings_say(
    s3, monkeypatch, setting, refusals, requests
):
    statuses = iter([503] * refusals + [200])
    answered = []

    class Busy(http.server.BaseHTTPRequestHandler):
        def do_DELETE(self):
            answered.append(next(statuses))
            self.send_response(answered[-1])
            self.send_header("content-length", "0")
            self.end_headers()

    monkeypatch.setattr("botocore.endpoint.time", types.SimpleNamespace(sleep=lambda _: None))
    if setting:
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", setting)
    with http.server.HTTPServer(("127.0.0.1", 0), Busy) as server, contextlib.suppress(StorageAwayError):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        try:
            Bucket(s3.store_url).delete("anything")
        finally:
            server.shutdown()
    assert len(answered) == requests


def test_a_bucket_that_hangs_holds_up_no_index_page(used_farm, monkeypatch):
    waiting, answered, find = [], threading.Event(), used_farm.files.find

    def find_slowly(sha256):
        waiting.append(sha256)
        answered.wait()
        return find(sha256)

    with serving(used_farm) as site, ThreadPoolExecutor(16) as pool:
        url = site.files("good")[WHEEL]["url"]
        monkeypatch.setattr(used_farm.files, "find", find_slowly)
        downloads = [pool.submit(site.get, url, "HEAD") for _ in range(16)]
        try:
            wait_for(lambda: len(waiting) == 16)
            assert [site.get(path).status_code for path in ("simple/", "healthz")] == [200, 200]
        finally:
            answered.set()
        assert {download.result().status_code for download in downloads} == {200}


def test_a_master_without_a_usable_client_does_not_start(farm, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:1")
    with pytest.raises(UsageError, match="AWS_ENDPOINT_URL looks like"), running_master(farm):
        pass
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(UsageError, match="needs boto3"), open_farm(farm.settings):
        pass


def test_a_missing_bucket_is_an_outage_and_not_a_missing_file(s3):
    with pytest.raises(StorageAwayError, match="NoSuchBucket"):
        Bucket("s3://wheelfarm-never-made").find("files/ab/abc")


def test_a_wrong_setting_cannot_split_the_farm(used_farm, environment, s3, tmp_path):
    for url in ("", f"{s3.store_url}-other"):
        settings = load_settings(environment | {"WHEELFARM_STORE_URL": url})
        with pytest.raises(UsageError, match=f'Set store_url = "{s3.store_url}"'), open_farm(settings):
            pass
    lost = load_settings(
        environment | {"WHEELFARM_DATABASE_URL": "", "WHEELFARM_HOME": str(tmp_path / "new")}
    )
    with pytest.raises(FarmError, match="postgres, is gone"), open_farm(lost):
        pass


def test_commands_explain_an_outage_and_status_needs_no_bucket(farm, environment, s3):
    with s3.cut():
        assert "AWS_ENDPOINT_URL" in wheelfarm(environment, "check", status=1).stderr
        wheelfarm(environment, "status")
