"""Talking to an upstream that is slow, broken or private. No database is involved."""

import gzip
import ssl
import threading

import pytest
from urllib3.connection import HTTPConnection

from tests.support.certificates import make_certificates
from tests.support.commands import free_port
from tests.support.upstream import MockUpstream, Reply
from tests.support.wheels import make_wheel
from wheelfarm_common.index_pages.listing import ListedFile
from wheelfarm_master.upstream.client import TRIES, Client
from wheelfarm_master.upstream.errors import UpstreamError
from wheelfarm_master.upstream.fetching import MAX_PAGE_BYTES, fetch_listing
from wheelfarm_master.upstream.session import make_session
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels

pytestmark = pytest.mark.usefixtures("short_back_off")

FAULTS = [429, 500, 503, "half", "garbage", "empty", "drop"]


@pytest.fixture
def index():
    with MockUpstream() as mock:
        mock.add("demo-1.0.tar.gz")
        yield mock


@pytest.mark.parametrize("speaks_json", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(index, fault, speaks_json):
    index.speaks_json = speaks_json
    index.fail(fault, times=TRIES - 1)
    assert [file.filename for file in fetch_listing(index.url, "demo").files] == ["demo-1.0.tar.gz"]
    assert len(index.requests) == TRIES


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_ends_after_a_few_tries_with_a_remedy(index, fault):
    index.fail(fault)
    with pytest.raises(UpstreamError, match=r"/simple/demo/: .* WHEELFARM_UPSTREAM"):
        fetch_listing(index.url, "demo")
    assert len(index.requests) == TRIES


def test_a_closed_port_is_named_without_the_credentials():
    port = free_port()
    with pytest.raises(UpstreamError) as caught:
        fetch_listing(f"http://me:secret@127.0.0.1:{port}/simple/", "demo")
    assert (
        caught.value.cause
        == f"Can't read upstream's http://127.0.0.1:{port}/simple/demo/: Connection refused"
    )


def test_a_silent_upstream_is_given_up_at_the_timeout(index):
    index.fail("stall")
    with pytest.raises(UpstreamError, match="does not answer in time"):
        fetch_listing(index.url, "demo", timeout=0.1)


def test_retry_after_holds_back_every_request_of_the_client(index):
    index.fail(429, times=1, retry_after=600)
    client = Client(index.url)
    for name, problem in (("demo", "HTTP 429"), ("other", "asked the farm to wait")):
        with pytest.raises(UpstreamError, match=problem):
            client.get(f"{index.url}{name}/", lambda answer: None, max_bytes=1000, timeout=5)
    assert len(index.requests) == 1


def test_a_short_retry_after_is_waited_out(index):
    class Pauses(threading.Event):
        longest = 0

        def wait(self, timeout):
            self.longest = max(self.longest, timeout)

    index.fail(503, times=1, retry_after=40)
    pauses = Pauses()
    assert Client(index.url, pauses).get(index.url, lambda answer: answer.is_json, max_bytes=1000, timeout=60)
    assert 10 < pauses.longest <= 40


def test_an_endless_page_is_refused_once(index):
    index.fail("endless")
    with pytest.raises(UpstreamError, match="larger than 64 MiB"):
        fetch_listing(index.url, "demo")
    assert len(index.requests) == 1


def test_the_size_limit_counts_what_a_page_unpacks_to(index):
    bomb = gzip.compress(b" " * 2**20) * (MAX_PAGE_BYTES // 2**20 + 1)
    index.fail(Reply(200, bomb, (("Content-Encoding", "gzip"), ("Content-Type", "application/json"))))
    with pytest.raises(UpstreamError, match="larger than"):
        fetch_listing(index.url, "demo")


def test_a_wrong_password_is_not_retried(index):
    index.require_login("me", "secret")
    with pytest.raises(UpstreamError, match=r"HTTP 401.*user and password"):
        fetch_listing(index.url.replace("://", "://me:wrong@"), "demo")
    assert len(index.requests) == 1


def test_credentials_go_to_upstream_and_to_no_other_host(index):
    private = index.require_login("me", "p@ss:/é")
    [file] = fetch_listing(private, "demo").files
    assert "@" not in file.url
    with MockUpstream() as other, make_session(private) as session:
        elsewhere = other.add("demo-1.0.tar.gz", b"moved").url
        assert session.get(file.url).content == b"demo-1.0.tar.gz"
        assert session.get(elsewhere).content == b"moved"
        index.fail(Reply(302, headers=(("Location", elsewhere),)))
        assert session.get(file.url).content == b"moved"
        assert [request.headers.get("Authorization") for request in other.requests] == [None, None]
    assert all(request.headers["User-Agent"].startswith("wheelfarm/") for request in index.requests)


def test_a_download_session_retries_by_itself(index):
    index.fail(503, times=1)
    assert make_session(index.url).get(f"{index.origin}/files/demo-1.0.tar.gz").status_code == 200


def test_a_login_page_is_not_taken_for_a_wheels_metadata(index, tmp_path):
    added = index.add(make_wheel(tmp_path, dependencies=["six"]))
    index.fail(Reply(200, b"<html>Sign in</html>"), f"/files/{added.filename}.metadata")
    wheel = ListedFile(added.filename, added.url, metadata_hashes={})
    assert UpstreamWheels(index.url, tmp_path).metadata.result(wheel).dependencies == ("six",)


def test_pages_are_asked_of_the_proxy_that_the_environment_names(index, monkeypatch):
    monkeypatch.setenv("http_proxy", index.origin)
    assert fetch_listing("http://index.example/simple/", "demo").files
    assert index.requests[-1].headers["Host"] == "index.example"


def test_one_connection_serves_page_after_page(index, monkeypatch):
    connect, opened = HTTPConnection.connect, []
    monkeypatch.setattr(HTTPConnection, "connect", lambda self: opened.append(connect(self)))
    for name in ("demo", "absent", "demo"):
        fetch_listing(index.url, name)
    assert len(opened) == 1


def test_https_is_checked_against_a_bundle_that_is_read_once(tmp_path, monkeypatch):
    for name in ("own", "other"):
        make_certificates(tmp_path / name)
    server, mock = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), MockUpstream()
    server.load_cert_chain(tmp_path / "own/farm.crt", tmp_path / "own/farm.key")
    mock._server.socket = server.wrap_socket(mock._server.socket, server_side=True)
    mock.add("demo-1.0.tar.gz")
    url = mock.url.replace("http:", "https:")
    with mock:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "own/authority.crt"))
        assert Client(url).has(f"{url}demo/", 30)
        (tmp_path / "own/authority.crt").write_text("It is not read again.")
        assert make_session(url).get(f"{url}demo/").ok
        with pytest.raises(UpstreamError, match="ismatch"):
            fetch_listing(url.replace("127.0.0.1", "localhost"), "demo")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "other/authority.crt"))
        with pytest.raises(UpstreamError, match="certificate verify failed"):
            fetch_listing(url, "demo")
