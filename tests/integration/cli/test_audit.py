"""`wheelfarm list`, `audit`, `sbom`, and `prune` by age and disuse."""

import json
import re
from dataclasses import replace

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL
from sqlalchemy import func, insert, select, update

from tests.support.advisories import fixed_in, write_feed
from tests.support.commands import wait_for, wheelfarm, wheelfarm_json
from tests.support.records import HOSTILE, Records
from tests.support.site import publish, serving
from tests.support.threads import in_background
from tests.support.wheels import make_elf, make_wheel
from wheelfarm_common.model.builds import BuildReport, GivenWheel, WheelFile
from wheelfarm_common.model.inventory import Inventory, Library, Linkage, likely_package
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import State
from wheelfarm_master.db.tables import downloads, wheels
from wheelfarm_master.runtime.live_audit import keep_audit_current

NATIVE = "cp311-cp311-linux_x86_64"
SSL = {"package": "libssl3", "version": "3.0.17-1~deb12u2", "source": "openssl"}
SDIST = {"filename": "fast-1.0.tar.gz", "url": "https://index.example/fast-1.0.tar.gz", "hashes": {}}


@pytest.fixture(autouse=True)
def quick_apt(environment, tmp_path_factory):
    """In a container, apt keeps no index of its lists, and takes a second for each question."""
    settings = tmp_path_factory.getbasetemp() / "apt.conf"
    settings.write_text(f'Dir::Etc::parts "/dev/null"; Dir::Cache "{settings.parent}";\n')
    environment["APT_CONFIG"] = str(settings)


def built(records, name, *libraries, build_number=0, is_new=True, **facts):
    """Returns the wheel's sha256."""
    inventory = Inventory(f"{name}-1.0.tar.gz", "a" * 64, libraries=libraries, **facts)
    wheel = WheelFile(f"{name}-1.0-{NATIVE}.whl", "b" * 64, 1)
    report = BuildReport(State.BUILT, (wheel,), build_requirements=("maturin==1.9",), inventory=inventory)
    records.job_id, attempt = records.build(name, report=report, filenames=[] if is_new else [wheel.filename])
    return is_new and records.wheel(name, tag=NATIVE, attempt_id=attempt, build_number=build_number)[0]


@pytest.fixture
def records(farm):
    records = Records(farm)
    records.release("fast", "1.0", sdist=SDIST)
    static = Library("libssl.a", Linkage.STATIC, **SSL, development_package="libssl-dev")
    facts = {"patches": {"my fix.patch": "c" * 64}, "crates": ("openssl-src@300.1.0+3.1.0",)}
    built(records, "linked", Library("libcrypto.so.3", Linkage.DYNAMIC, **SSL))
    zlib = Library("libz.so.1", Linkage.DYNAMIC, "zlib1g", "1:1.2.13", "zlib")
    built(records, "other", zlib, replace(zlib, name="libz2.so.1"))
    built(records, "fast", static, **facts, debian_packages={"g++": "4:12.2.0-3"})
    for name, member, names in (
        ("old", "old.so", b"\0libcrypto.so.3\0libc.so.6\0"),
        ("repaired", "repaired.libs/libssl-0123abcd.so.3", b"\0libssl-0123abcd.so.3\0"),
        ("opaque", "opaque.so", b""),
    ):
        publish(farm, name, tag=NATIVE, files={member: make_elf("x86_64") + names})
    examined = GivenWheel("nacl-1.0-py3-none-any.whl", hashes={"sha256": "d" * 64})
    attempt = records.start(job := records.job("nacl", examine=to_json(examined)))
    records.end(attempt, "examined", report=BuildReport(State.UPSTREAM, runtime_packages=("libsodium23",)))
    records.move(job, "upstream")
    return records


def linkages(rows):
    return {row["name"]: [library["linkage"] for library in row["libraries"]] for row in rows}


def test_list_finds_a_library_however_it_is_linked_and_says_what_it_cannot_see(environment, records):
    listed = wheelfarm(environment, "list", "--links", "libssl3", "--json")
    assert linkages(json.loads(listed.stdout)) == {
        "fast": ["static"],
        "linked": ["dynamic"],
        "old": ["dynamic"],
        "repaired": ["bundled"],
    }
    assert "1 other wheel may have it linked statically" in listed.stderr

    records.project("linked", status="quarantined")
    by_source = wheelfarm(environment, "list", "--links", "openssl")
    assert re.match(rf"fast-1.0-{NATIVE}.whl .* static: libssl3 3.0.17-1~deb12u2\n", by_source.stdout)
    assert re.findall(r"^\w+", by_source.stdout, re.MULTILINE) == ["fast", "old", "repaired"]
    assert "1 withdrawn wheel" in by_source.stderr
    everything = wheelfarm_json(environment, "list", "--all", "linked", "old==1.0", "fast>1")
    assert {row["name"]: row["withdrawn"] for row in everything} == {"linked": "quarantined", "old": None}


def test_list_gives_no_all_clear_for_upstreams_wheels_or_a_misspelt_name(environment, records):
    [row] = wheelfarm_json(environment, "list", "--links", "libsodium23")
    assert (row["name"], row["upstream"], linkages([row])) == ("nacl", True, {"nacl": ["opened"]})
    misspelt = wheelfarm(environment, "list", "--links", "libsodum23", status=1)
    assert "Did you mean libsodium23?" in misspelt.stderr
    assert "No wheel" not in misspelt.stderr
    unused = wheelfarm(environment, "list", "--links", "dpkg").stderr
    assert "No wheel on offer is known to use dpkg" in unused
    assert "1 wheel of upstream's may use it" in unused


@pytest.fixture
def feed(tmp_path):
    return write_feed(
        tmp_path / "all.zip",
        fixed_in("TEST-NACL", "NaCl", "1.1", summary=HOSTILE),
        fixed_in("TEST-UNSEEN", "unseen", "2.1"),
        fixed_in("TEST-SSL", "openssl", "3.0.18-1~deb12u1", ecosystem="Debian:12"),
        fixed_in("TEST-ZLIB", "zlib", "1:1.2.12", ecosystem="Debian:12"),
    )


def actions(findings):
    return {(wheel["name"], each["action"]) for each in findings for wheel in each["wheels"]}


def test_an_audit_of_the_farm_says_what_to_do_for_each_wheel(environment, records, feed):
    audit = wheelfarm(environment, "audit", "--advisories", feed, "--json", status=1)
    assert actions(json.loads(audit.stdout)) == {
        ("nacl", "upgrade-pin"),
        ("fast", "rebuild"),
        ("linked", "apt-upgrade"),
        ("old", "apt-upgrade"),
    }
    assert "Not checked in repaired 1.0: a copy of openssl whose version is not known" in audit.stderr

    # A rebuild with the same bytes is no new wheel, but it shows that the mended library fits.
    built(
        records,
        "linked",
        Library("libcrypto.so.3", Linkage.DYNAMIC, "libssl3", "3.1", "openssl"),
        is_new=False,
    )
    assert ("linked", "apt-upgrade") not in actions(
        wheelfarm_json(environment, "audit", "--advisories", feed, status=1)
    )


def test_an_audit_of_requirements_follows_their_dependencies_and_fails_for_what_it_cannot_choose(
    upstream, environment, feed, tmp_path
):
    upstream.add(make_wheel(tmp_path, "app", dependencies=["unseen"]))
    upstream.add(make_wheel(tmp_path, "unseen", "2.0"))
    (tmp_path / "requirements.txt").write_text("app\nmisspelt\n")
    audit = wheelfarm(
        environment, "audit", "-r", tmp_path / "requirements.txt", "--advisories", feed, status=2
    )
    assert "TEST-UNSEEN" in audit.stdout
    assert "No release of misspelt could be chosen" in audit.stderr


def test_the_masters_audit_shows_on_the_pages_and_in_the_metrics(farm, records, feed):
    with serving(farm) as site:
        assert "wheelfarm_advisories{" not in site.get("metrics").text
        with in_background(keep_audit_current, farm, advisories=(str(feed),)):
            wait_for(lambda: 'wheelfarm_advisories{action="rebuild"} 1.0' in site.get("metrics").text)
        assert "/project/fast/#advisories" in site.get("farm/").text
        page = site.get("project/nacl/").text
        assert "TEST-NACL" in page
        assert "<script>window" not in page
        assert "Advisories" not in site.get("project/other/").text


def test_an_audit_of_a_lock_covers_just_its_pins_and_the_builds_that_it_names(
    environment, records, feed, tmp_path
):
    [old_build] = wheelfarm_json(environment, "list", "fast")
    mended = Library("libssl.a", Linkage.STATIC, "libssl3", "3.0.18-1~deb12u1", "openssl")
    new_sha256 = built(records, "fast", mended, build_number=1)
    lock = tmp_path / "app.lock"
    lock.write_text(f"fast==1.0 --hash=sha256:{old_build['sha256']}\nunseen==2.0 --hash=sha256:{'e' * 64}\n")
    audit = wheelfarm(environment, "audit", "-r", lock, "--advisories", feed, status=1)
    assert re.findall(r"TEST-\w+", audit.stdout) == ["TEST-UNSEEN", "TEST-SSL"]
    assert "--upgrade-package unseen" in audit.stdout
    assert "Not checked in unseen 2.0: libraries" in audit.stderr

    lock.write_text(f"fast==1.0 --hash=sha256:{new_sha256}\n")
    assert wheelfarm_json(environment, "audit", "-r", lock, "--advisories", feed) == []


@pytest.mark.parametrize(
    ("filename", "package"),
    [
        ("libyaml-0.so.2.0.9", "libyaml-0-2"),
        ("libgcc_s.so.1", "libgcc-s1"),
        ("libz.so.1", "zlib1g"),
        ("libown.so", None),
    ],
)
def test_a_librarys_package_follows_from_its_name(filename, package):
    assert likely_package(filename) == package


def valid(text):
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    document = json.loads(text)
    references = [component["bom-ref"] for component in document["components"]]
    assert len(set(references)) == len(references)
    return document


def test_an_sbom_is_valid_complete_and_linked_from_the_wheels_page(environment, farm, records):
    document = valid(wheelfarm(environment, "sbom", "fast").stdout)
    pedigree = document["metadata"]["component"]["pedigree"]
    [source] = pedigree["ancestors"]
    assert (source["hashes"][0]["content"], source["externalReferences"][0]["url"]) == (
        "a" * 64,
        SDIST["url"],
    )
    assert len(pedigree["patches"]) == 1
    packages = [
        (PackageURL.from_string(each["purl"]), each["scope"]) for each in document["components"][1:-1]
    ]
    assert [(url.type, url.name, url.version, scope) for url, scope in packages] == [
        ("deb", "libssl3", SSL["version"], "required"),
        ("cargo", "openssl-src", "300.1.0+3.1.0", "required"),
        ("pypi", "maturin", "1.9", "excluded"),
        ("deb", "g++", "4:12.2.0-3", "excluded"),
    ]
    with serving(farm) as site:
        for page in ("project/fast/", f"build/{records.job_id}/"):
            [link] = set(re.findall(r'href="([^"]*/sbom/[^"]*)"', site.get(page).text))
            assert site.get(link).json() == document
        records.project("fast", status="quarantined")
        assert site.get(link).status_code == 404


def test_the_sbom_of_an_imported_wheel_says_that_it_is_incomplete(environment, records):
    document = valid(wheelfarm(environment, "sbom", f"old-1.0-{NATIVE}.whl").stdout)
    assert [each["name"] for each in document["components"]] == ["libc6", "libssl3", "debian"]
    assert "wheelfarm:incomplete" in [
        each["name"] for each in document["metadata"]["component"]["properties"]
    ]
    refusal = wheelfarm(environment, "sbom", "old", "--target", "trixie-armv7l", status=1)
    assert "It has one for bookworm-x86_64" in refusal.stderr


def test_an_applications_sbom_has_what_scanners_need_to_match_its_debian_packages(
    environment, records, tmp_path
):
    hashes = {"fast": "a" * 64, "other": "a" * 64, "nacl": "d" * 64}  # Two sources, and upstream's wheel.
    lines = [f"{name}==1.0 --hash=sha256:{sha256}" for name, sha256 in hashes.items()]
    lines.append("# Debian packages for bookworm-x86_64: dpkg libsodium23")
    (tmp_path / "app.lock").write_text("\n".join(lines))
    document = valid(wheelfarm(environment, "sbom", "-r", tmp_path / "app.lock").stdout)
    parts = {each["name"]: each for each in document["components"]}
    assert set(parts) == {
        "fast",
        "other",
        "nacl",
        "libssl3",
        "openssl-src",
        "zlib1g",
        "libsodium23",
        "dpkg",
        "debian",
    }
    assert len(parts) == len(document["components"])
    assert (parts["debian"]["type"], parts["debian"]["version"]) == ("operating-system", "12")
    assert parts["nacl"]["hashes"] == [{"alg": "SHA-256", "content": "d" * 64}]
    qualifiers = PackageURL.from_string(parts["zlib1g"]["purl"]).qualifiers
    assert qualifiers == {"arch": "amd64", "distro": "debian-12", "upstream": "zlib"}
    trivy = {each["name"].rpartition(":Src")[2]: each["value"] for each in parts["libssl3"]["properties"]}
    assert (trivy["Name"], trivy["Version"], trivy["Release"]) == ("openssl", "3.0.17", "1~deb12u2")


def test_prune_removes_unused_wheels_but_not_the_newest_nor_an_imported_one(environment, farm):
    records = Records(farm)
    publish(farm, "pkg", "0.1")
    for version in ("1.0", "2.0", "3.0"):
        records.build("pkg", version)
        records.wheel("pkg", version)
    records.execute(update(wheels).values(published_at=func.now() - func.make_interval(1)))
    assert "counted no download" in wheelfarm(environment, "prune", "--unused-for", 90, status=1).stderr

    used = select(func.current_date(), wheels.c.id, 1).where(wheels.c.filename.startswith("pkg-1.0"))
    records.execute(insert(downloads).from_select(["day", "wheel_id", "count"], used))
    for arguments, left in ((["--dry-run"], ["0.1", "1.0", "2.0", "3.0"]), ([], ["0.1", "1.0", "3.0"])):
        pruned = wheelfarm(environment, "prune", "--unused-for", 90, *arguments).stdout
        assert re.findall(r"\S+\.whl", pruned) == ["pkg-2.0-py3-none-any.whl"]
        assert [row["version"] for row in wheelfarm_json(environment, "list")] == left
