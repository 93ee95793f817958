"""One URL is enough: upstream's files and changes on the farm's pages."""

import pytest
from sqlalchemy import text

from tests.support.commands import wait_for
from tests.support.site import JSON, publish, serving
from tests.support.upstream import Reply
from tests.support.wheels import make_wheel
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm
from wheelfarm_master.index.export import write_export
from wheelfarm_master.index.withdrawals import set_yank
from wheelfarm_master.operations.pruning import prune

WHEEL = "sample-1.0-py3-none-any.whl"
SDIST = "sample-1.0.tar.gz"
LOGIN_PAGE = Reply(200, b'<html>Sign in, or <a href="/vpn-2.zip">get the VPN</a></html>')


def pass_poll_interval(farm):
    with farm.database.begin() as connection:
        connection.execute(text("UPDATE projects SET polled_at = polled_at - interval '61 seconds'"))


@pytest.fixture
def sample(farm, upstream, site):
    """A release whose sdist is upstream's and whose wheel is the farm's. This is the wheel's URL."""
    upstream.add(SDIST)
    publish(farm)
    return site.files("sample")[WHEEL]["url"]


def test_a_page_has_upstreams_files_and_the_farm_keeps_a_shared_filename(farm, upstream, site, tmp_path):
    stored = publish(farm)
    upstream.add(WHEEL, b"other bytes")
    newer = upstream.add(make_wheel(tmp_path, version="2.0"), requires_python=">=3.12")
    files = site.files("sample")
    assert [entry["filename"] for entry in site.page("sample")["files"]] == [WHEEL, newer.filename]
    assert files[WHEEL]["hashes"] == {"sha256": stored.name}
    merged = files[newer.filename]
    assert (merged["url"], merged["hashes"]) == (newer.url, {"sha256": newer.sha256})
    assert (merged["size"], merged["requires-python"]) == (len(newer.content), ">=3.12")
    assert merged["core-metadata"]
    assert merged["upload-time"]
    assert site.page("sample")["versions"] == ["1.0", "2.0"]


@pytest.mark.parametrize(("speaks_json", "version"), [(True, "1.4"), (False, "1.0")])
def test_a_page_claims_only_an_api_version_whose_sizes_it_has(farm, upstream, site, speaks_json, version):
    upstream.speaks_json = speaks_json
    upstream.add(SDIST)
    publish(farm)
    page = site.page("sample")
    assert (page["meta"]["api-version"], page["versions"]) == (version, ["1.0"])
    assert ["size" in entry for entry in page["files"]] == [True, speaks_json]


def test_upstream_is_asked_once_for_each_poll_interval(farm, upstream, site, sample):
    upstream.add("sample-2.0.tar.gz")
    assert site.page("sample")["versions"] == ["1.0"]
    pass_poll_interval(farm)
    assert site.page("sample")["versions"] == site.page("sample")["versions"] == ["1.0", "2.0"]
    assert upstream.page_requests() == ["sample", "sample"]


def test_a_project_that_upstream_never_had_is_not_yanked_nor_asked_for_at_each_request(farm, upstream, site):
    publish(farm)
    assert site.yanks("sample") == site.yanks("sample") == {WHEEL: False}
    assert upstream.page_requests() == ["sample"]


@pytest.mark.parametrize("fault", [503, 404, "empty", "stall", LOGIN_PAGE])
def test_while_upstream_is_down_the_page_is_what_the_farm_knows(farm, upstream, site, sample, fault):
    known = site.page("sample")
    upstream.fail(fault)
    pass_poll_interval(farm)
    assert site.page("sample") == site.page("sample") == known
    assert len(upstream.page_requests()) > 1


def test_upstreams_yank_comes_and_goes_and_an_operators_outlasts_it(farm, upstream, site, sample):
    def yanks():
        pass_poll_interval(farm)
        return site.yanks("sample")

    upstream.yank("sample", "1.0", "<b>broken</b>")
    assert yanks() == {WHEEL: "<b>broken</b>", SDIST: "<b>broken</b>"}
    upstream.unyank("sample", "1.0")
    assert yanks() == {WHEEL: False, SDIST: False}
    upstream.yank("sample", "1.0")
    assert yanks() == {WHEEL: True, SDIST: True}
    with farm.database.begin() as connection:
        set_yank(connection, Spec.parse("sample==1.0"), "ours")
    upstream.unyank("sample", "1.0")
    assert yanks() == {WHEEL: "ours", SDIST: "ours"}


@pytest.mark.parametrize("version", ["1.0", None])
def test_a_deletion_upstream_withdraws_the_wheel_until_it_is_listed_again(
    farm, upstream, site, sample, version, tmp_path
):
    def exported():
        write_export(farm, tmp_path / "export")
        return [path.name for path in (tmp_path / "export").rglob("*.whl")]

    assert exported() == [WHEEL]
    upstream.add("sample-2.0.tar.gz")
    upstream.delete("sample", version)
    pass_poll_interval(farm)
    assert list(site.files("sample")) == (["sample-2.0.tar.gz"] if version else [])
    assert (site.get(sample).status_code, site.get(f"{sample}.metadata").status_code) == (404, 404)
    assert "sample" not in site.get("simple/").text
    assert exported() == []

    prune(farm, 0)
    upstream.add(SDIST)
    pass_poll_interval(farm)
    assert site.yanks("sample")[WHEEL] is False
    assert site.get(sample).status_code == 200
    assert exported() == [WHEEL]


@pytest.mark.parametrize("farm", [{"KEEP_DELETED": "true"}], indirect=True)
@pytest.mark.parametrize("version", ["1.0", None])
def test_with_keep_deleted_a_deletion_only_yanks_the_wheel(farm, upstream, site, sample, version):
    upstream.add("sample-2.0.tar.gz")
    upstream.delete("sample", version)
    pass_poll_interval(farm)
    survivors = {"sample-2.0.tar.gz": False} if version else {}
    assert site.yanks("sample") == {WHEEL: "Deleted upstream"} | survivors
    assert site.get(sample).status_code == 200
    assert "sample" in site.get("simple/").text


@pytest.mark.parametrize("farm", [{"KEEP_DELETED": "true"}], indirect=True)
def test_quarantine_withdraws_every_file_until_it_is_lifted(farm, upstream, site, sample):
    upstream.set_status("sample", "quarantined", "Malware")
    pass_poll_interval(farm)
    page = site.page("sample")
    assert (page["project-status"], page["files"]) == ({"status": "quarantined", "reason": "Malware"}, [])
    assert site.get(sample).status_code == 404
    upstream.set_status("sample", "active")
    pass_poll_interval(farm)
    assert site.yanks("sample") == {WHEEL: False, SDIST: False}
    assert site.get(sample).status_code == 200


@pytest.mark.parametrize("farm", [{"MERGE_UPSTREAM": "false"}], indirect=True)
def test_with_merging_off_the_index_has_only_the_farms_wheels(upstream, site, sample):
    upstream.add("other-1.0.tar.gz")
    assert list(site.files("sample")) == [WHEEL]
    assert site.get("simple/other/").status_code == 404
    assert upstream.requests == []


def test_an_unknown_project_goes_upstream_and_credentials_go_nowhere(environment, upstream, caplog):
    environment["WHEELFARM_UPSTREAM"] = upstream.require_login("farmer", "s3cret")
    upstream.add(SDIST)
    with open_farm(load_settings(environment)) as farm, serving(farm) as site:
        publish(farm)
        redirect = site.get("simple/other/")
        assert (redirect.status_code, redirect.headers["Location"]) == (302, f"{upstream.url}other/")
        pages = site.get("simple/sample/").text + site.get("simple/sample/", accept=JSON).text
        upstream.fail(403)
        pass_poll_interval(farm)
        site.page("sample")
        wait_for(lambda: "served from what the farm knows" in caplog.text)
    assert SDIST in pages
    assert "s3cret" not in pages + caplog.text
