"""Uploads, with the real twine and uv."""

import os
import shutil
import subprocess
import sys

import pytest
import requests

from tests.support.clients import install_clients
from tests.support.commands import wait_for
from tests.support.repositories import pyproject, write_files
from tests.support.site import serving
from tests.support.wheels import make_wheel
from wheelfarm_master.web.uploads import MAX_UPLOAD_BYTES

pytest_plugins = ["tests.support.workshop"]
TARGET = "bookworm-x86_64"


def make_sdist(folder, name, version, code="", stated=None):
    stem = f"{name}-{version}"
    info = f"Metadata-Version: 2.1\nName: {stated or name}\nVersion: {version}\n"
    write_files(
        folder / stem, {"PKG-INFO": info, "pyproject.toml": pyproject(name, version), "code.py": code}
    )
    return folder / shutil.make_archive(folder / stem, "gztar", folder, stem)


@pytest.fixture
def site(workshop, farm):
    with serving(farm) as site:
        site.token = workshop.run("token", "add", "ci", "--upload").stdout.strip()
        yield site


def post(site, path, token=None, where=f"{TARGET}/upload/", filename=None, **fields):
    form = {":action": "file_upload", "name": path.name.partition("-")[0]} | fields
    files = {"content": (filename or path.name, path.read_bytes())}
    login = ("__token__", site.token if token is None else token)
    return requests.post(site.url + where, form, files=files, auth=login, allow_redirects=False)


@pytest.mark.parametrize("client", ["twine", "uv"])
def test_a_wheel_is_imported_and_an_sdist_built_and_neither_is_replaced(site, workshop, tmp_path, client):
    url = f"{site.url}{TARGET}/upload/"
    command = {
        "twine": [
            sys.executable,
            "-m",
            "twine",
            "upload",
            "--repository-url",
            url,
            "-u",
            "__token__",
            "-p",
            site.token,
        ],
        "uv": [
            install_clients() / "uv",
            "publish",
            "--publish-url",
            url,
            "--token",
            site.token,
            "--no-config",
        ],
    }[client]
    workshop.wheel("tables", "99.0")
    workshop.plan("driver")
    wheel = make_wheel(tmp_path / "dist", "tables", files={"tables.dat": os.urandom(2**21)})
    sdist = make_sdist(tmp_path, "driver", "1.0")
    subprocess.run([*command, wheel, sdist], env={"HOME": str(tmp_path)}, check=True)
    wait_for(lambda: list(site.files("driver")) == ["driver-1.0-py3-none-any.whl"])
    assert list(site.files("tables")) == [wheel.name]
    assert workshop.run("private").stdout.split() == ["driver", "tables"]
    assert "with the token ci" in workshop.run("history").stdout

    before = [site.files(name) for name in ("driver", "tables")]
    assert [post(site, path).status_code for path in (wheel, sdist)] == [200, 200]
    changed = [make_wheel(tmp_path / "new", "tables"), make_sdist(tmp_path / "new", "driver", "1.0", "new")]
    assert [post(site, path).status_code for path in changed] == [409, 409]
    assert [site.files(name) for name in ("driver", "tables")] == before and workshop.built == ["driver 1.0"]


def test_only_a_token_that_may_upload_can(site, workshop, tmp_path):
    wheel = make_wheel(tmp_path, "tables", files={"tables.dat": os.urandom(2**21)})
    reader = workshop.run("token", "add", "pi-1").stdout.strip()
    assert [post(site, wheel, token).status_code for token in ("", "wf_" + "0" * 40, reader)] == [
        401,
        401,
        403,
    ]
    assert [each["can_upload"] for each in workshop.run("token", "list", "--json").results] == [True, False]
    workshop.run("token", "revoke", "ci")
    assert (post(site, wheel).status_code, workshop.run("private").stdout) == (401, "")


def test_a_project_named_upload_keeps_its_page(site, tmp_path):
    assert post(site, wheel := make_wheel(tmp_path, "upload"), where="upload").status_code == 200
    assert list(site.files("upload")) == [wheel.name]


def test_a_bad_upload_is_explained_and_changes_nothing(site, workshop, farm, tmp_path):
    good = make_wheel(tmp_path, "tables")
    answers = {
        "no such target": post(site, good, where="other/upload/"),
        "another sha256": post(site, good, sha256_digest="0" * 64),
        "not named as": post(site, good, name="other"),
        "not the name of": post(site, good, filename=f"../{good.name}"),
        "file_upload": post(site, good, **{":action": "submit"}),
        "Upload only the sdist": post(site, make_wheel(tmp_path, "tables", tag="py3-none-win32")),
        "RECORD": post(site, make_wheel(tmp_path / "bad", "tables", tampered={"tables.py": "changed"})),
        "PKG-INFO": post(site, make_sdist(tmp_path, "driver", "1.0", stated="other")),
        "not a whole tar": post(site, write_files(tmp_path, {"a-1.tar.gz": "text"}) / "a-1.tar.gz"),
    }
    login, url = ("__token__", site.token), f"{site.url}upload"
    broken = {"Content-Type": "multipart/form-data; boundary=x"}
    answers["can't be read"] = requests.post(url, b"no form", auth=login, headers=broken)
    huge = requests.Request("POST", url, auth=login).prepare()
    huge.headers["Content-Length"] = str(MAX_UPLOAD_BYTES + 1)
    with requests.Session() as session:
        answers["at most"] = session.send(huge)
    for words, answer in answers.items():
        assert 400 <= answer.status_code < 500 and words in answer.text
    assert workshop.run("private").stdout == "" and not list(farm.files.spool.glob("upload-*"))
