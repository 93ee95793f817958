"""Reading OSV's advisories, and matching them with wheels."""

import functools
import http.server
import itertools
import json
import random
import subprocess
import threading

import msgspec
import pytest

from tests.support.advisories import advisory, fixed_in, write_feed
from tests.support.commands import free_port
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.inventory import Inventory, Library, Linkage
from wheelfarm_master.audits.feeds import read_feed
from wheelfarm_master.audits.findings import Action, Subjects, blind_spots, find_flaws
from wheelfarm_master.audits.library_names import goes_by
from wheelfarm_master.audits.osv import Advisory, Feed, Package, dpkg_order
from wheelfarm_master.index.contents import WheelContents

SAMPLE = Package("PyPI", "sample")
OLD_SSL = ("libssl3", "3.0.11-1~deb12u2", "openssl")
SSL_FIX = fixed_in("DSA-1", "openssl", "3.0.13-1~deb12u1", ecosystem="Debian:12", upstream=["CVE-1"])


def test_debian_versions_are_in_dpkgs_order():
    chance = random.Random(1)
    parts = ["0", "1", "00", "10", "~", "~~", "+", ".", "a", "Z", "+b1", "~rc1"]
    versions = {"1.0", "1.0-0", "0:1.0", "1.0~", "1:0.1", "0", "0~", "0.0", "1-1-1"}
    for _ in range(80):
        upstream, revision = ("".join(chance.choices(parts, k=chance.randint(0, 3))) for _ in range(2))
        versions.add(f"{chance.choice('01')}{upstream}" + (f"-{revision}" if revision else ""))
    for lower, higher in itertools.pairwise(sorted(sorted(versions), key=dpkg_order)):
        relation = "eq" if dpkg_order(lower) == dpkg_order(higher) else "lt"
        subprocess.run(["dpkg", "--compare-versions", lower, relation, higher], check=True)


def events(text):
    return [tuple(each.split("=")) for each in text.split()]


@pytest.mark.parametrize(
    ("history", "listed", "affected", "clean"),
    [
        ("introduced=0 fixed=1.10", [], ["0.dev1", "1.9", "1.10rc1"], ["1.10.0", "2"]),
        ("fixed=3.2 introduced=3 fixed=1.2 introduced=1", [], ["1.0", "3.1"], ["0.9", "2", "3.2"]),
        ("introduced=2 fixed=3 introduced=1 fixed=2", [], ["1", "2"], ["3"]),
        ("introduced=1 last_affected=1", [], ["1.0"], ["0.9", "1.post1"]),
        ("introduced=0 limit=2", [], ["1"], ["2"]),
        ("introduced=0 limit=*", [], ["9"], []),
        ("", ["1.0", "2004d"], ["1.0.0"], ["1.1"]),
        ("introduced=0 fixed=2004d", ["1.0"], ["1.0"], ["2005"]),
        ("introduced=0 fixed=2004d", [], ["2005"], []),
    ],
)
def test_a_version_is_affected_by_osvs_rule(history, listed, affected, clean):
    [entry] = msgspec.convert(advisory("A", "sample", *events(history), versions=listed), Advisory).affected
    assert [version for version in affected + clean if entry.includes(version)] == affected


def audit(advisories, *libraries, ignored=(), private=False, suite="bookworm"):
    inventory = Inventory("sample-1.0.tar.gz", "a" * 64, libraries=libraries)
    wheel = WheelContents("sample", "1.0", "pi", "sample.whl", "", (), private, None, inventory, None)
    subjects, feed = Subjects(), Feed()
    subjects.add(wheel, libraries, suite)
    for each in advisories:
        feed.add(msgspec.convert(each, Advisory), subjects.packages)
    return find_flaws(subjects, feed, ignored), " ".join(blind_spots(subjects, feed))


def test_aliases_are_one_flaw_and_the_advised_version_has_no_known_one():
    advisories = [
        fixed_in("GHSA-1", "Sample", "1.1", aliases=["CVE-1"], summary="\x1b[31mA flaw"),
        fixed_in("PYSEC-1", "sample", "1.1", aliases=["CVE-1"]),
        advisory("GHSA-2", "sample", *events("introduced=1.1 fixed=1.3")),
        fixed_in("GHSA-3", "sample", "9", withdrawn="2026-01-02T00:00:00Z"),
        fixed_in("GHSA-4", "sample", "9", ecosystem="npm"),
    ]
    [finding], _ = audit(advisories)
    [flaw] = finding.advisories
    assert (flaw.id, flaw.aliases, flaw.summary) == ("GHSA-1", ("CVE-1", "PYSEC-1"), "A flaw")
    assert (finding.action, flaw.fixed, finding.fixed) == (Action.UPGRADE_PIN, "1.1", "1.3")
    assert audit(advisories, ignored=["cve-1"])[0] == []


@pytest.mark.parametrize(
    ("library", "action", "words"),
    [
        (Library("libssl.so.3", Linkage.DYNAMIC, *OLD_SSL), Action.APT_UPGRADE, "apt upgrade"),
        (Library("", Linkage.OPENED, "libssl3", None, "openssl"), Action.APT_UPGRADE, "apt upgrade"),
        (Library("libssl.so.3", Linkage.BUNDLED, *OLD_SSL), Action.REBUILD, "wheelfarm requeue"),
        (Library("libssl.a", Linkage.STATIC, *OLD_SSL), Action.REBUILD, "wheelfarm requeue"),
        (
            Library("libssl.a", Linkage.STATIC, "libssl3", "2:9", "openssl", source_version=OLD_SSL[1]),
            Action.REBUILD,
            "3.0.13-1~deb12u1",
        ),
    ],
)
def test_the_advice_for_a_library_follows_from_its_linkage(library, action, words):
    [finding], _ = audit([SSL_FIX], library)
    assert (finding.action, finding.advisories[0].aliases) == (action, ("CVE-1",))
    assert words in finding.advice


def test_debians_advisories_for_other_releases_or_of_no_importance_do_not_apply():
    others = [
        fixed_in("DSA-2", "openssl", "3.5", ecosystem="Debian:13"),
        fixed_in("DSA-3", "openssl", "3.0.11-1~deb12u2", ecosystem="Debian:12"),
        advisory("DEBIAN-4", "openssl", ("introduced", "0"), ecosystem="Debian:12", urgency="unimportant"),
    ]
    assert audit(others, Library("libssl.so.3", Linkage.DYNAMIC, *OLD_SSL))[0] == []
    [finding], _ = audit(others, Library("libssl.so.3", Linkage.BUNDLED, *OLD_SSL, suite="trixie"))
    assert [flaw.id for flaw in finding.advisories] == ["DSA-2"]


@pytest.mark.parametrize(
    ("advisories", "library", "options", "words"),
    [
        (
            [SSL_FIX],
            Library("libssl.so.3", Linkage.BUNDLED, "libssl3", None, "openssl"),
            {},
            "copy of openssl",
        ),
        ([SSL_FIX], Library("libfrob.so.1", Linkage.BUNDLED), {}, "source package is not known"),
        (
            [SSL_FIX],
            Library("", Linkage.OPENED, *OLD_SSL),
            {"suite": "trixie"},
            "Debian:13, for which",
        ),
        ([SSL_FIX], Library("", Linkage.OPENED, *OLD_SSL), {"suite": "noble"}, "not a Debian release"),
        ([fixed_in("A", "sample", "2")], Library("libx.so", Linkage.OPENED), {"private": True}, "is private"),
    ],
)
def test_what_cannot_be_checked_is_said(advisories, library, options, words):
    findings, unchecked = audit(advisories, library, **options)
    assert findings == []
    assert words in unchecked


@pytest.mark.parametrize(
    "name",
    ["libsodium23", "LibSodium23:armhf", "libsodium", "libsodium.so.23", "libsodium.so", "libsodium-dev"],
)
def test_a_library_goes_by_each_of_its_names_though_only_one_is_recorded(name):
    assert goes_by(Library("", Linkage.OPENED, "libsodium23"), name)
    assert goes_by(Library("libsodium.so", Linkage.OPENED), name)
    assert not goes_by(Library("libssl.so.3", Linkage.DYNAMIC, *OLD_SSL), name)


def identifiers(location, scratch):
    return sorted(each.id for each, _ in read_feed([str(location)], {SAMPLE}, scratch).by_package[SAMPLE])


def test_advisories_are_read_in_every_form(tmp_path):
    one, two, three, four = (fixed_in(name, "sample", "2", summary="naïve") for name in "ABCD")
    write_feed(tmp_path / "all.zip", one, fixed_in("E", "other", "2"))
    (tmp_path / "one.json").write_text(json.dumps(two, ensure_ascii=False), "utf-8-sig")
    (tmp_path / "list.json").write_text(json.dumps([three], indent=1), "utf-16", newline="\r\n")
    (tmp_path / "answer.json").write_text(json.dumps({"vulns": [four]}))
    assert identifiers(tmp_path, tmp_path) == list("ABCD")

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://user:secret@127.0.0.1:{server.server_port}"
        assert identifiers(f"{site}/all.zip", tmp_path) == ["A"]
        with pytest.raises(UsageError, match=r"at http://127\S+ HTTP 404"):
            identifiers(f"{site}/none.zip", tmp_path)
        server.shutdown()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "not in OSV's format"),
        (b"[]", "holds no advisory"),
        (b"<html>Log in</html>", "not in OSV's format"),
        (b'{"id": "A", "affected": [{"package": {"name": 1}}]}', "not in OSV's format"),
        (b'{"id": "A", "name": "some other JSON"}', "holds no advisory"),
        (b"PK\x03\x04 a zip file that was cut short", "not in OSV's format"),
    ],
)
def test_a_bad_feed_is_refused_and_never_an_all_clear(tmp_path, content, words):
    if content is not None:
        (tmp_path / "feed").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        identifiers(tmp_path / "feed", tmp_path)


def test_a_feeds_login_and_query_are_in_no_message(tmp_path):
    with pytest.raises(UsageError, match=r"at http://127\.0\.0\.1:\d+/all\.zip: "):
        identifiers(f"http://me:secret@127.0.0.1:{free_port()}/all.zip?key=secret", tmp_path)


@pytest.mark.parametrize(("kind", "applies"), [("ECOSYSTEM", True), ("Ecosystem ", True), ("GIT", False)])
def test_every_range_but_one_of_commits_counts(kind, applies):
    document = fixed_in("X-1", "sample", "2")
    document["affected"][0]["ranges"][0]["type"] = kind
    assert msgspec.convert(document, Advisory).affected[0].includes("1") is applies
