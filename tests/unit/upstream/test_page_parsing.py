"""Reading simple pages, good and bad, in whatever pieces they arrive."""

import contextlib
import hashlib
import itertools
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelfarm_common.index_pages import project_page
from wheelfarm_common.index_pages.listing import ListedFile, Listing
from wheelfarm_common.index_pages.project_page import parse_html_page, parse_json_page
from wheelfarm_common.index_pages.readers import BadAnswerError, OversizedError
from wheelfarm_master.catalogue.listings import pack, unpack
from wheelfarm_master.catalogue.recording import believed_listing
from wheelfarm_master.index.page import ProjectPage
from wheelfarm_master.index.render import Form, render_project
from wheelfarm_master.upstream.fetching import stream_list

URL = "https://index.example/simple/demo/"
SHA256, MD5 = "ab" * 32, "cd" * 16
GOOD = {"filename": "demo-1.0.tar.gz", "url": "demo-1.0.tar.gz"}

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('},"\\[ é\0', max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("a},", max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


def from_json(*files, **members):
    return parse_json_page("demo", URL, [json.dumps({"files": files} | members)])


def from_html(text):
    return parse_html_page("demo", URL, [text])


@given(st.lists(json_values, max_size=5), json_values, st.integers(1, 30), st.sampled_from([None, 1]))
def test_streaming_gives_what_parsing_the_whole_would(items, other, size, indent):
    text = json.dumps({"before": other, "files": items, "after": other}, indent=indent)
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    assert list(stream_list(chunks, "files")) == json.loads(text, parse_float=Decimal)["files"]


@pytest.mark.parametrize(
    "text", ["{}", "[]", '{"projects": 3}', '{"projects": [{}', '{"projects": []} x', "<p>"]
)
def test_a_streamed_page_of_another_shape_is_refused(text):
    with pytest.raises(BadAnswerError):
        list(stream_list([text], "projects"))


@pytest.mark.parametrize(
    "text",
    [
        '<html><title>Sign in</title><form action="/login?next=/simple/demo/"></form></html>',
        '<html><h1>Sign in to see /simple/demo/</h1><a href="/vpn-client-2.1.zip">VPN</a></html>',
        "<html><body>Back soon</body></html>",
        '<html><title>Links for other</title><a href="other-1.0.zip">x</a></html>',
    ],
)
def test_a_login_or_error_page_is_not_a_project_without_files(text):
    with pytest.raises(BadAnswerError, match="login or error page"):
        from_html(text)


@pytest.mark.parametrize(
    "text",
    [
        "<title>Links for Demo</title><h1>Links for Demo</h1>",
        "<h1>root/pypi: links for demo</h1>",
        "<title>Index of /simple/demo/</title>",
        '<meta name="pypi:repository-version" content="1.1">',
    ],
)
def test_a_projects_page_may_have_no_files(text):
    assert from_html(text).listing == Listing("demo")


def test_json_that_is_cut_anywhere_is_refused():
    text = json.dumps({"files": [GOOD, GOOD], "meta": {"_last-serial": 12}})
    for length in range(len(text)):
        with pytest.raises(BadAnswerError):
            parse_json_page("demo", URL, [text[:length]])


def test_html_that_is_cut_anywhere_deletes_nothing():
    text = '<html><body><a href="demo-1.0.zip">a</a><a href="demo-2.0.zip">b</a></body></html>'
    whole = from_html(text).listing
    for length in range(len(text)):
        with contextlib.suppress(BadAnswerError):
            assert set(believed_listing(whole, None, from_html(text[:length])).files) == set(whole.files)


@pytest.mark.parametrize(
    "text",
    ["{}", "[]", "null", '{"files": 3}', '{"files": []} x', '{"files": [' + "[" * 10_000, "<html></html>"],
)
def test_json_of_another_shape_is_refused(text):
    with pytest.raises(BadAnswerError):
        parse_json_page("demo", URL, [text])


@pytest.mark.parametrize("members", [{"name": "other"}, {"meta": {"api-version": "2.0"}}])
def test_a_page_of_another_project_or_api_is_refused(members):
    with pytest.raises(BadAnswerError):
        from_json(GOOD, **members)


def test_html_and_json_say_the_same():
    html = from_html(
        '<meta name="pypi:project-status" content="archived">'
        '<meta name="pypi:project-status-reason" content="Done">'
        f'<A HREF="../../f/demo-1%211.0-py3-none-any.whl#md5={MD5.upper()}" data-yanked'
        ' data-requires-python="&gt;=3.8"'
        f' data-dist-info-metadata="sha256={SHA256}" data-provenance="https://index.example/p">any text</A>'
    )
    entry = {
        "filename": "demo-1!1.0-py3-none-any.whl",
        "url": "https://index.example/f/demo-1%211.0-py3-none-any.whl",
        "hashes": {"md5": MD5},
        "requires-python": ">=3.8",
        "yanked": True,
        "core-metadata": {"sha256": SHA256},
        "provenance": "https://index.example/p",
    }
    assert (
        html.listing
        == from_json(entry, **{"project-status": {"status": "archived", "reason": "Done"}}).listing
    )
    [file] = html.listing.files
    assert (file.url, file.hashes, file.yank) == (entry["url"], {"md5": MD5}, "")
    assert (file.metadata_hashes, html.listing.status) == ({"sha256": SHA256}, "archived")


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (("2024-01-02T03:04:05.000001Z", "2024-01-02T03:04:05Z"), "2024-01-02T03:04:05Z"),
        (("2024-01-02T03:04:05Z", "2024-01-02T04:00:00.5+02:00"), "2024-01-02T02:00:00.500000Z"),
        (("2024-13-02T03:04:05Z", "0001-01-01T00:00:00Z"), None),
    ],
)
def test_a_release_dates_from_its_first_upload(times, first):
    names = ("demo-1.0.zip", "demo-1.0.tgz")
    files = (
        {"filename": name, "url": name, "upload-time": time} for name, time in zip(names, times, strict=True)
    )
    [release] = from_json(*files).listing.releases.values()
    assert release.released_at == first


def test_links_are_relative_to_the_base_tag():
    page = from_html('<base href="/files/"><a href="demo-1.0.zip?token=a/b">a</a>')
    assert page.listing.files[0].url == "https://index.example/files/demo-1.0.zip?token=a/b"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("https://user:p@ss@files.example/a.zip#md5=0", "https://files.example/a.zip"),
        ("//user:secret@files.example/a.zip", "https://files.example/a.zip"),
        ('/a b"<\n.zip', "https://index.example/a%20b%22%3C%0A.zip"),
        ("file:///srv/a.zip", None),
        ("javascript:alert(1)", None),
        ("//[bad/a.zip", None),
    ],
)
def test_a_url_is_absolute_on_the_web_and_free_of_credentials(written, read):
    first = {"filename": "demo-0.1.zip", "url": "demo-0.1.zip"}
    files = from_json(first, GOOD | {"url": written}).listing.files
    assert [file.url for file in files[1:]] == ([read] if read else [])


def test_strangers_text_loses_its_control_characters():
    [file] = from_json(GOOD | {"yanked": "bad\x1b[2J\0\nrelease \ud800<b>"}).listing.files
    assert file.yank == "bad release <b>"


@given(
    st.dictionaries(
        st.sampled_from(
            ["filename", "url", "hashes", "size", "upload-time", "requires-python", "yanked", "provenance"]
        ),
        json_values,
    ),
    json_values,
)
def test_a_bad_entry_spoils_no_other_and_the_result_can_be_stored(spoiled, junk):
    bad = {"filename": "demo-2.0.zip", "url": "b.zip"} | spoiled
    listing = from_json(junk, bad, GOOD, **{"project-status": junk}).listing
    assert listing.files[-1].filename == GOOD["filename"]
    assert unpack(pack(listing)) == listing


@pytest.mark.parametrize("key", ["filename", "url", "upload-time", "requires-python", "yanked", "provenance"])
def test_text_that_is_not_unicode_can_be_stored_and_served(key):
    spoiled = {"filename": "demo-2.0.zip", "url": "b.zip"} | {key: "demo-2.0\udc80é\n.zip"}
    status = {"status": "archived", "reason": "\ud800é"}
    listing = from_json(spoiled, GOOD, **{"project-status": status}).listing
    assert unpack(pack(listing)) == listing
    page = ProjectPage("demo", listing.status, listing.status_reason, upstream_files=listing.files)
    assert parse_json_page("demo", URL, [render_project(page, Form.JSON, "").decode()]).listing == listing


def stream_root(_name, _url, chunks):
    return list(stream_list(chunks, "projects"))


@pytest.mark.parametrize(
    ("parse", "start", "repeated"),
    [
        (parse_json_page, '{"files": [', "{}," * 1000),
        (parse_json_page, '{"meta": [', "0," * 65536),
        (stream_root, '{"projects": ["', "a" * 65536),
        (stream_root, '{"meta": [', "0," * 65536),
        (parse_html_page, "<html>", "<b>" * 1000),
        (parse_html_page, '<a href="', "a" * 65536),
    ],
    ids=["files", "list", "root string", "root list", "tags", "attribute"],
)
def test_an_endless_page_meets_a_limit(parse, start, repeated, monkeypatch):
    monkeypatch.setattr(project_page, "MAX_FILES", 1000)
    with pytest.raises(OversizedError):
        parse("demo", URL, itertools.chain([start], itertools.repeat(repeated)))


def test_a_long_stored_listing_shares_its_unchanged_files_with_a_newer_one():
    digests = (hashlib.sha256(bytes(number)).hexdigest() for number in range(3000))
    files = tuple(ListedFile(f"{digest}.egg", "https://index.example/") for digest in digests)
    stored = Listing("demo", files, "archived", "Two\nlines")
    read = unpack(pack(stored), like=Listing("demo", (files[0]._replace(yank=""), files[1])))
    assert read == stored
    assert read.files[1] is files[1]
