"""`wheelfarm move-store` takes a farm's files to a bucket and back, and loses none on the way."""

import hashlib

import pytest

from tests.support.commands import wheelfarm
from tests.support.records import Records, store_own_source
from tests.support.site import publish
from wheelfarm_common.model.builds import Snapshot
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm
from wheelfarm_master.operations.checking.farm_check import check_farm
from wheelfarm_master.operations.moving import move_store
from wheelfarm_master.queue.slaves import master_keys
from wheelfarm_master.storage.blobs import FOLDER, FolderBlobs
from wheelfarm_master.storage.s3 import Bucket


@pytest.fixture
def farm(farm):
    """Two wheels, the log of an ended attempt (1), and that of a running one (2)."""
    publish(farm, "one")
    publish(farm, "two")
    records = Records(farm)
    records.log(records.start(records.job("ended")), "all of it\n")
    with farm.database.begin() as connection:
        connection.exec_driver_sql("UPDATE attempts SET outcome = 'lost', finished_at = now(), log_size = 10")
        connection.exec_driver_sql("UPDATE jobs SET state = 'queued' WHERE state = 'building'")
    records.log(records.start(records.job("running")), "so far\n")
    return farm


def stored(home):
    paths = [*home.glob("files/*/*"), *home.glob("logs/*/*")]
    return {path.relative_to(home): path.read_bytes() for path in paths}


def move(farm, destination, **options):
    return move_store(farm.database, farm.settings.home, destination, **options)


def test_there_on_to_another_bucket_and_back_into_another_home(farm, environment, s3, tmp_path):
    before, key = stored(farm.settings.home), master_keys(farm.settings.home)
    output = wheelfarm(environment, "move-store", s3.store_url + "/").stdout
    assert "Moved 2 files and 2 logs" in output
    assert f'put store_url = "{s3.store_url}"' in output
    assert stored(farm.settings.home) == {}
    with pytest.raises(UsageError, match="Set store_url"), open_farm(farm.settings):
        pass

    move(farm, f"{s3.store_url}-second")
    assert s3.keys("files") == s3.keys("logs") == []
    with open_farm(load_settings(environment | {"WHEELFARM_STORE_URL": f"{s3.store_url}-second"})) as moved:
        assert list(check_farm(moved)) == []
        moved.logs.write(2, 7, b"and on\n")

    home = tmp_path / "another"
    (home / "spool").mkdir(parents=True)
    move_store(farm.database, home, FOLDER)
    assert stored(home) == before | {farm.logs.path(2).relative_to(farm.settings.home): b"so far\nand on\n"}
    assert master_keys(home) == key


def test_a_copy_that_reads_back_wrong_stops_the_move_and_the_next_goes_on(farm, s3, monkeypatch):
    before, put, uploads = stored(farm.settings.home), Bucket.put, []
    first = f"files/{min(path.relative_to(farm.files.root) for path in farm.files)}"

    def garble_once(bucket, key, file):
        uploads.append(key)
        put(bucket, key, file)
        if key == first and uploads.count(key) == 1:
            s3.put(key, b"garbled")

    monkeypatch.setattr(Bucket, "put", garble_once)
    with pytest.raises(FarmError, match="does not read back"):
        move(farm, s3.store_url)
    assert stored(farm.settings.home) == before
    with open_farm(farm.settings):
        pass
    move(farm, s3.store_url, keep=True)
    assert sorted(uploads.count(key) for key in s3.keys("files")) == [1, 2]
    assert stored(farm.settings.home) == before


def test_an_interrupted_deletion_is_finished_and_a_damaged_file_stays(farm, s3, monkeypatch):
    damaged = min(farm.files)
    damaged.write_bytes(b"junk")

    def interrupt(*_):
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(FolderBlobs, "delete", interrupt)
        move(farm, s3.store_url)
    assert move(farm, s3.store_url) is None
    assert list(stored(farm.settings.home)) == [damaged.relative_to(farm.settings.home)]
    assert len(s3.keys("files")) == 1


def test_it_is_refused_beside_a_master_and_without_the_files(farm, s3):
    with Records(farm).master(), pytest.raises(FarmError, match="Stop the farm"):
        move(farm, s3.store_url)
    with pytest.raises(FarmError, match="is missing"):
        move(farm, s3.store_url, copy=False)
    for name, content in stored(farm.settings.home).items():
        s3.put(str(name), content)
    move(farm, s3.store_url, copy=False)
    assert len(stored(farm.settings.home)) == 4


def test_no_copy_needs_the_source_snapshots_too(farm, s3):
    for name, content in stored(farm.settings.home).items():
        s3.put(str(name), content)
    sha256 = hashlib.sha256(b"source").hexdigest()
    with farm.database.begin() as connection:
        snapshot = Snapshot("the folder driver", sha256, len(b"source"), sha256)
        store_own_source(connection, "driver", snapshot)
    for content in (b"sou", b"source"):
        with pytest.raises(FarmError, match=f"{sha256} is missing or cut short"):
            move(farm, s3.store_url, copy=False)
        s3.put(f"files/{sha256[:2]}/{sha256}", content)
    assert move(farm, s3.store_url, copy=False)


@pytest.fixture
def open_other(environment, new_database, tmp_path, s3):
    """Opens another farm, on the test's prefix."""
    variables = {"WHEELFARM_HOME": str(tmp_path / "other"), "WHEELFARM_STORE_URL": s3.store_url}
    return lambda: open_farm(
        load_settings(environment | variables | {"WHEELFARM_DATABASE_URL": new_database()})
    )


def test_another_farms_store_is_refused_even_while_it_is_empty(farm, s3, open_other):
    before = stored(farm.settings.home)
    with open_other() as other:
        for options in ({}, {"copy": False}):
            with pytest.raises(UsageError, match="another farm's store"):
                move(farm, s3.store_url, **options)
        with pytest.raises(UsageError, match="another farm's store"), open_other():
            pass
        with pytest.raises(UsageError, match="an empty home"):
            move_store(other.database, farm.settings.home, FOLDER)
    assert (stored(farm.settings.home), s3.keys("files"), s3.keys("logs")) == (before, [], [])


@pytest.mark.parametrize("key", ["logs/0/1.log", "logs/0/99.log", f"files/ab/{'ab' * 32}"])
def test_a_store_that_names_no_farm_is_known_by_its_files(farm, s3, key, open_other):
    s3.put(key, b"another farm's")
    with pytest.raises(UsageError, match=f"{key} is not this farm's"):
        move(farm, s3.store_url)
    with pytest.raises(UsageError, match="another farm's store"), open_other():
        pass
    assert s3.keys("files") + s3.keys("logs") == [key]


def test_a_store_is_free_once_its_farm_has_left_and_not_while_it_keeps_files_there(farm, s3, open_other):
    move(farm, s3.store_url, keep=True)
    move(farm, FOLDER, keep=True)
    with pytest.raises(UsageError, match="another farm's store"), open_other():
        pass
    move(farm, s3.store_url)
    move(farm, FOLDER)
    with open_other():
        assert len(stored(farm.settings.home)) == 4
