"""The simple API and the files, over HTTP."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import urljoin

import pytest
import requests
from sqlalchemy import text

from tests.support.site import HTML, JSON, publish, rebuild, serving
from tests.support.slaves import answering_slave, queue_job, running_master, wait_for_state
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State
from wheelfarm_master.index.withdrawals import remove_wheels

WHEEL = "sample-1.0-py3-none-any.whl"


def test_a_page_describes_a_wheel_that_downloads_with_its_metadata(farm, site):
    before = datetime.now(UTC)
    stored = publish(farm, "Sample", "1!1.0+pi", requires_python=">=3.9")
    page = site.page("sample")
    assert page["meta"] == {"api-version": "1.4"}
    assert (page["name"], page["versions"]) == ("sample", ["1!1.0+pi"])
    assert page["project-status"] == {"status": "active"}
    [entry] = site.files("sample").values()
    assert (entry["hashes"], entry["size"]) == ({"sha256": stored.name}, stored.stat().st_size)
    assert (entry["requires-python"], entry["yanked"]) == (">=3.9", False)
    assert before <= datetime.fromisoformat(entry["upload-time"]) <= datetime.now(UTC)
    assert site.get(entry["url"]).content == stored.read_bytes()
    metadata = site.get(entry["url"] + ".metadata").content
    assert b"Name: Sample" in metadata
    assert entry["core-metadata"] == {"sha256": hashlib.sha256(metadata).hexdigest()}


def test_each_target_has_its_own_index(farm, site):
    publish(farm, "native")
    stored = publish(farm, "other", target="trixie-armv7l")
    for index, names in {"": ["native"], "bookworm-x86_64/": ["native"], "trixie-armv7l/": ["other"]}.items():
        projects = site.get(f"{index}simple/", accept=JSON).json()["projects"]
        assert [project["name"] for project in projects] == names
    assert '<a href="native/">native</a>' in site.get("simple/").text
    [entry] = site.files("other", "trixie-armv7l/simple").values()
    assert site.get(entry["url"]).content == stored.read_bytes()
    assert site.get("simple/other/").status_code == 302
    unknown = site.get("buster-armv7l/simple/other/")
    assert (unknown.status_code, "trixie-armv7l" in unknown.text) == (404, True)


def test_pages_are_negotiated_compressed_and_revalidated(farm, site):
    publish(farm)
    for path in ("simple/", "simple/sample/"):
        etags = set()
        for media_type in ("text/html", HTML, JSON):
            plain = site.get(path, accept=media_type, accept_encoding="identity")
            packed = site.get(path, accept=media_type, accept_encoding="gzip")
            assert plain.headers["Content-Type"].partition(";")[0] == media_type
            assert plain.headers["Vary"] == "Accept, Accept-Encoding"
            assert "max-age=0" in plain.headers["Cache-Control"]
            assert (packed.headers["Content-Encoding"], packed.content) == ("gzip", plain.content)
            head = site.get(path, "HEAD", accept=media_type, accept_encoding="identity")
            assert (int(head.headers["Content-Length"]), head.content) == (len(plain.content), b"")
            assert site.get(path, accept=media_type, if_none_match=packed.headers["ETag"]).status_code == 304
            etags |= {plain.headers["ETag"], packed.headers["ETag"]}
        assert len(etags) == 6
        assert site.get(path, accept="image/png").status_code == 406
        assert site.get(f"{path}?format={JSON}").headers["Content-Type"] == JSON
    held = site.get("simple/sample/").headers["ETag"]
    publish(farm, version="2.0")
    assert site.get("simple/sample/", if_none_match=held).status_code == 200


def test_other_spellings_are_redirected_and_bad_requests_refused(site):
    moves = {
        "simple": "simple/",
        "simple/RPi.GPIO/": "simple/rpi-gpio/",
        "simple/simple": "simple/simple/",
        "trixie-armv7l/simple/A__b?format=text/html": "trixie-armv7l/simple/a-b/?format=text/html",
    }
    for asked, normal in moves.items():
        response = site.get(asked)
        assert response.status_code == 301
        assert urljoin(response.url, response.headers["Location"]) == site.url + normal
    for name in ("-a", "a%00b", "a%0d%0aX:%20y", "caf%C3%A9", "a/b", "/index.example", "a" * 201):
        assert site.get(f"{site.url}simple/{name}/").status_code == 404, name
    for file in (f"{'0' * 64}/{WHEEL}", f"{'0' * 64}/..%2f..%2fwheelfarm.toml", f"{'0' * 64}/a%00.whl"):
        assert site.get(f"files/{file}").status_code == 404, file
    assert site.get("simple/sample/", "POST").status_code == 405


def test_a_file_is_immutable_and_comes_in_ranges(farm, site):
    stored = publish(farm)
    content, url = stored.read_bytes(), site.files("sample")[WHEEL]["url"]
    head = site.get(url, "HEAD")
    assert (head.headers["Accept-Ranges"], int(head.headers["Content-Length"])) == ("bytes", len(content))
    assert "immutable" in head.headers["Cache-Control"]
    assert site.get(url, if_none_match=head.headers["ETag"]).status_code == 304
    part = site.get(url, range="bytes=5-9", if_range=head.headers["ETag"])
    assert (part.status_code, part.content) == (206, content[5:10])
    assert site.get(url, range="bytes=-22").content == content[-22:]
    assert site.get(url, range=f"bytes={len(content)}-").status_code == 416
    assert site.get(url.replace("sample-1.0", "sample-2.0")).status_code == 404
    stored.unlink()
    assert site.get(url).status_code == 500


def test_a_rebuild_keeps_the_old_url_and_yanks_a_wheel_that_would_outrank_it(farm, site):
    stored = publish(farm, tag="py311-none-any")
    [old] = site.files("sample").values()
    rebuild(farm, tag="py3-none-any")
    assert site.yanks("sample") == {
        "sample-1.0-py311-none-any.whl": "Replaced by a newer build",
        "sample-1.0-1-py3-none-any.whl": False,
    }
    assert site.get(old["url"]).content == stored.read_bytes()


def test_a_removed_wheel_is_served_until_no_target_offers_it(farm, site):
    publish(farm)
    publish(farm, target="trixie-armv7l")
    url = site.files("sample")[WHEEL]["url"]
    for target, status in (("bookworm-x86_64", 200), ("trixie-armv7l", 404)):
        with farm.database.begin() as connection:
            remove_wheels(connection, Spec.parse("sample"), [target])
        assert site.files("sample", f"{target}/simple") == {}
        assert site.get(f"{target}/simple/", accept=JSON).json()["projects"] == []
        assert (site.get(url).status_code, site.get(url + ".metadata").status_code) == (status, status)


@pytest.mark.parametrize("farm", [{"MERGE_UPSTREAM": "off"}], indirect=True)
def test_a_change_is_on_the_page_once_it_commits_whatever_other_clients_are_doing(farm, site):
    publish(farm)
    done = []

    def read_until_done():
        while not done:
            site.page("sample")

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_until_done) for _ in range(3)]
        try:
            for number in range(2, 12):
                publish(farm, version=f"{number}.0")
                assert f"{number}.0" in site.page("sample")["versions"]
                # Nothing announces this change.
                with farm.database.begin() as connection:
                    connection.execute(text("UPDATE releases SET operator_yank = :why"), {"why": str(number)})
                assert site.yanks("sample")[WHEEL] == str(number)
        finally:
            done.append(True)
    for reader in readers:
        reader.result()


def test_a_wheel_is_on_its_page_when_its_job_reads_built(farm, site):
    publish(farm)
    with running_master(farm) as master, answering_slave(farm, master):
        for version in ("2.0", "3.0", "4.0"):
            assert version not in site.page("sample")["versions"]
            wait_for_state(farm, queue_job(farm, "sample", version), State.BUILT)
            assert f"sample-{version}-py3-none-any.whl" in site.files("sample")


def test_only_whole_downloads_are_counted(farm):
    publish(farm)
    with serving(farm) as site:
        url = site.files("sample")[WHEEL]["url"]
        site.get(url, if_none_match=site.get(url).headers["ETag"])
        site.get(url, "HEAD")
        site.get(url, range="bytes=-22")
        site.get(url + ".metadata")
    with farm.database.connect() as connection:
        assert connection.execute(text("SELECT all_downloads, recent_lookups FROM demand")).all() == [(1, 1)]


def test_the_size_limit_is_for_each_request_and_not_for_a_connection(site):
    with requests.Session() as session:
        answers = [
            session.get(f"{site.url}simple/", headers={"Padding": "x" * size}, timeout=60).status_code
            for size in (40_000, 40_000, 65_536)
        ]
    assert answers == [200, 200, 400]
