"""The shipped nginx site, on a real export."""

import subprocess
import sys
from urllib.parse import urlsplit

import requests

from tests.support.commands import wait_for, wheelfarm
from tests.support.nginx import nginx
from tests.support.site import HTML, JSON, publish
from tests.support.wheels import make_wheel
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm
from wheelfarm_master.index.export import write_export

WHEEL = "sample-1.0-py3-none-any.whl"


def test_pip_installs_while_the_master_and_the_database_are_stopped(environment, upstream, tmp_path):
    del environment["WHEELFARM_DATABASE_URL"]
    upstream.add("sample-1.0.tar.gz")
    upstream.add(make_wheel(tmp_path, "unknown"))
    with open_farm(load_settings(environment)) as farm:
        publish(farm, dependencies=["unknown"])
        wheelfarm(environment, "export", tmp_path / "export")
    assert not (farm.settings.home / "postgres" / "postmaster.pid").exists()

    with nginx(tmp_path / "nginx", tmp_path / "export", upstream=upstream.url) as site:
        assert list(site.files("sample")) == [WHEEL, "sample-1.0.tar.gz"]
        options = ["--no-cache-dir", "--disable-pip-version-check", "--target", tmp_path / "installed"]
        index = ["--index-url", f"{site.url}bookworm-x86_64/simple/"]
        command = [sys.executable, "-m", "pip", "install", *options, *index, "sample"]
        subprocess.run(command, env={"PIP_CONFIG_FILE": "/dev/null"}, check=True)
        for accept in (HTML, JSON):
            redirect = site.get("simple/unknown/", accept=accept)
            assert (redirect.status_code, redirect.headers["Location"]) == (302, f"{upstream.url}unknown/")
        assert site.get("buster-armv7l/simple/sample/").status_code == 404
    assert {path.name for path in (tmp_path / "installed").glob("*.py")} == {"sample.py", "unknown.py"}


def test_it_answers_as_the_web_process_does(farm, site, tmp_path):
    stored = publish(farm, version="1!1.0+pi")
    write_export(farm, tmp_path / "export")
    accepts = ["*/*", "text/html", HTML, JSON, f"{JSON}, {HTML}; q=0.1, text/html; q=0.01"]
    accepts += [f"{JSON};q=0.2, {HTML}", f"{JSON};q=0, text/html;q=0.5", JSON.replace("v1", "latest")]
    with nginx(tmp_path / "nginx", tmp_path / "export") as static:
        for path in ("simple/", "simple/sample/", "bookworm-x86_64/simple/sample/"):
            for accept in accepts:
                ours, theirs = static.get(path, accept=accept), site.get(path, accept=accept)
                assert ours.content == theirs.content
                for header in ("Content-Type", "Content-Encoding", "Cache-Control", "Vary"):
                    assert ours.headers[header] == theirs.headers[header]
                assert static.get(path, accept=accept, if_none_match=ours.headers["ETag"]).status_code == 304
        [entry] = static.files("sample").values()
        part = static.get(entry["url"], range="bytes=-22")
        assert (part.content, "immutable" in part.headers["Cache-Control"]) == (
            stored.read_bytes()[-22:],
            True,
        )
        assert b"Name: sample" in static.get(entry["url"] + ".metadata").content
        assert static.get("simple/sample").headers["Location"] == "/simple/sample/"
        assert requests.get(f"{static.url}simple/SAMPLE", timeout=60).url == f"{static.url}simple/sample/"
        assert requests.get(f"{static.url}simple/RPi._GPIO/", timeout=60).url.endswith("/simple/rpi-gpio/")
        assert "Location" not in static.get("simple/sample%0a").headers
        assert static.get("simple/unknown/").status_code == 404
        assert static.get(".wheelfarm-export").status_code != 200


def test_it_passes_the_rest_to_the_web_process_and_logs_no_address(farm, upstream, site, tmp_path):
    stored = publish(farm)
    write_export(farm, tmp_path / "export")
    publish(farm, "unexported")
    log = tmp_path / "nginx" / "access.log"
    with nginx(tmp_path / "nginx", tmp_path / "export", web=urlsplit(site.url).netloc) as front:
        assert front.get("healthz").text == "ok\n"
        for path in ("", "project/sample/", "project/sample/json"):
            assert front.get(path).status_code == 200
        assert front.get("simple/Sample/").headers["Location"] == "../sample/"
        assert front.get("simple/unknown/", accept=HTML).headers["Location"] == f"{upstream.url}unknown/"
        [entry] = front.files("unexported").values()
        assert front.get(entry["url"]).status_code == 200
        front.get(f"files/{stored.name}/{WHEEL}")
        wait_for(log.read_text)
    [line] = log.read_text().splitlines()
    assert f'"GET /files/{stored.name}/{WHEEL} HTTP/1.1" 200' in line
    assert "127.0.0.1" not in line
