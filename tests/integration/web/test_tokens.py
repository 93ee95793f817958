"""`wheelfarm token`, and a farm with require_token: by itself and behind nginx."""

import contextlib
import dataclasses
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests
from sqlalchemy import create_engine, event, select

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.nginx import nginx
from tests.support.records import Records
from tests.support.refreshing import refresh_project
from tests.support.site import HTML, JSON, basic, new_token, publish, serving
from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.cli import doctor
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db import tables
from wheelfarm_master.db.tokens import TRUST_SECONDS, add_token, list_tokens, revoke_token
from wheelfarm_master.index.export import write_export
from wheelfarm_master.web import authentication
from wheelfarm_master.web.authentication import clear_text_warnings, hash_in
from wheelfarm_master.web.background_tasks import with_retries


@pytest.fixture
def environment(environment):
    environment["WHEELFARM_REQUIRE_TOKEN"] = "true"
    return environment


@pytest.fixture
def site(farm):
    with serving(farm) as site:
        yield site


def wheel_path(farm):
    return f"/files/{publish(farm).name}/sample-1.0-py3-none-any.whl"


def test_a_token_is_shown_once_used_listed_and_revoked(environment, farm, site):
    added = wheelfarm(environment, "token", "add", "pi-1")
    [token] = added.stdout.splitlines()
    assert token not in added.stderr
    unused = new_token(farm, "unused")
    assert site.get("simple/", authorization=basic(token)).status_code == 200

    listed = wheelfarm_json(environment, "token", "list")
    assert [(each["name"], bool(each["last_used_at"])) for each in listed] == [
        ("pi-1", True),
        ("unused", False),
    ]

    # It is in use right up to the end of the command, so the web process has just seen it to be valid.
    with ThreadPoolExecutor() as pool:
        revoking = pool.submit(wheelfarm, environment, "token", "revoke", token)
        while not revoking.done():
            site.get("check-token", authorization=basic(token))
            time.sleep(0.05)
    assert site.get("simple/", authorization=basic(token)).status_code == 401
    assert revoking.result().stdout == "Revoked the token pi-1.\n"
    assert site.get("simple/", authorization=basic(unused)).status_code == 200
    with farm.database.connect() as connection:
        stored = str([connection.execute(select(table)).all() for table in (tables.tokens, tables.actions)])
    assert "token revoke" in stored
    assert token[3:] not in stored
    assert unused[3:] not in stored


@pytest.mark.parametrize(
    ("action", "name", "message"),
    [
        (add_token, "pi-1", "already a token named pi-1"),
        (add_token, "my pi", "can't be a token's name"),
        (add_token, "wf_" + "0" * 40, "That is a token"),
        (revoke_token, "pi-2", "no token named pi-2.*pi-1"),
        (revoke_token, "wf_" + "0" * 40, "no such token"),
    ],
)
def test_a_wrong_name_is_explained_and_changes_nothing(farm, action, name, message):
    new_token(farm, "pi-1")
    with farm.database.begin() as connection:
        with pytest.raises(FarmError, match=f"(?s){message}") as raised:
            action(connection, name)
        assert "wf_" not in str(raised.value)
        assert [each.name for each in list_tokens(connection)] == ["pi-1"]


def test_every_route_but_healthz_needs_a_token_and_is_private_to_caches(upstream, farm, site, caplog):
    caplog.set_level(logging.DEBUG)
    token, wheel = new_token(farm), wheel_path(farm)
    job, attempt = Records(farm).build("built", log="A secret.\n")
    statuses = dict.fromkeys(
        ["/", "/farm/", "/metrics", "/packages.json", "/search?q=x", "/static/base.css"], 200
    )
    statuses |= dict.fromkeys(
        [wheel, f"{wheel}.metadata", "/simple/", "/bookworm-x86_64/simple/sample/"], 200
    )
    statuses |= dict.fromkeys([f"/project/sample/{each}" for each in ("", "1.0/", "json", "badge.svg")], 200)
    statuses |= dict.fromkeys([f"/build/{job}/{each}" for each in ("", "live", f"log/{attempt}.txt")], 200)
    statuses |= {
        "/simple/Sample": 301,
        "/simple/unknown/": 302,
        "/nothing": 404,
        "/healthz/": 404,
        "/check-token": 204,
    }
    for path, status in statuses.items():
        admitted = site.get(path, authorization=basic(token))
        assert admitted.status_code == status, path
        assert admitted.headers["cache-control"].startswith("private"), path
        assert "public" not in admitted.headers["cache-control"]
        assert token not in f"{admitted.text} {admitted.headers}"
        for method, login in (
            ("GET", None),
            ("HEAD", basic(token[:-1] + "x")),
            ("GET", basic("wf_" + "0" * 40)),
        ):
            refused = site.get(path, method, authorization=login, if_none_match=admitted.headers.get("etag"))
            assert refused.status_code == 401, path
            assert refused.headers["www-authenticate"] == 'Basic realm="wheelfarm"'
    assert site.get("/healthz").text == "ok\n"
    assert (
        site.get(wheel, authorization=basic(token)).headers["cache-control"]
        == "private, max-age=31536000, immutable"
    )
    assert "sample" in upstream.page_requests()
    assert not any("Authorization" in request.headers for request in upstream.requests)
    assert token not in caplog.text
    assert basic(token) not in caplog.text


def test_only_basic_authentication_with_the_right_user_holds_a_token():
    token = "wf_" + "a" * 40
    digest = hash_in(basic(token).encode())
    assert digest
    assert hash_in(basic(f" {token}\r\n").replace("Basic", "basic").encode()) == digest
    wrong = ["", "Basic", "Basic !!!", "Basic /w==", f"Bearer {token}", basic(token, "me"), basic("", token)]
    assert [hash_in(header.encode()) for header in wrong] == [None] * len(wrong)


def test_many_requests_share_one_look_at_the_database(farm, site):
    login, looks = basic(new_token(farm)), []
    event.listen(farm.database, "before_cursor_execute", lambda *call: looks.append("FROM tokens" in call[2]))
    began = time.monotonic()
    for _ in range(30):
        assert site.get("check-token", authorization=login).status_code == 204
    assert 1 <= sum(looks) <= 1 + 2 * (time.monotonic() - began) / TRUST_SECONDS


def test_a_database_that_cannot_be_written_still_admits_and_one_that_is_away_does_not(farm, monkeypatch):
    login = basic(new_token(farm))
    read_only = create_engine(
        farm.database.url, connect_args={"options": "-c default_transaction_read_only=on"}
    )
    with serving(dataclasses.replace(farm, database=read_only)) as site:
        assert site.get("check-token", authorization=login).status_code == 204
    read_only.dispose()
    monkeypatch.setattr(authentication, "with_retries", lambda ask: with_retries(ask, timeout=0))
    away = create_engine("postgresql+psycopg2://farm@127.0.0.1:1/farm")
    with serving(dataclasses.replace(farm, database=away)) as site:
        assert site.get("static/base.css", authorization=login).status_code == 503


def test_nginx_serves_the_export_only_for_a_token(upstream, farm, tmp_path):
    upstream.add("sample-1.0.tar.gz")
    token, wheel = new_token(farm), wheel_path(farm)
    refresh_project(farm, "sample")
    write_export(farm, tmp_path / "export")
    exported = [("/simple/", "*/*"), ("/simple/sample/", JSON), ("/simple/sample/", HTML), (wheel, "*/*")]
    passed_on = [("/", "*/*"), ("/simple/Sample/", JSON), ("/simple/unknown/", JSON)]
    with contextlib.ExitStack() as web:
        address = urlsplit(web.enter_context(serving(farm)).url).netloc
        with nginx(
            tmp_path / "nginx", tmp_path / "export", web=address, upstream=upstream.url, tokens=True
        ) as site:
            for path, accept in exported + passed_on:
                admitted = site.get(path, accept=accept, authorization=basic(token))
                assert admitted.status_code in (200, 301, 302), path
                assert admitted.headers["cache-control"].startswith("private"), path
                refused = site.get(path, accept=accept)
                assert (refused.status_code, refused.headers["www-authenticate"]) == (
                    401,
                    'Basic realm="wheelfarm"',
                )
            assert site.get("/simple/sample/index.json").status_code == 401
            assert site.get("/healthz").text == "ok\n"
            # Past nginx's own limit on a body, the web process says that this token may only read.
            upload = requests.post(f"{site.url}upload/", bytes(2**21), auth=("__token__", token))
            assert upload.status_code == 403
            assert site.get(wheel, authorization=basic("wf_" + "0" * 40)).status_code == 401

            web.close()
            for path, accept in exported + passed_on:
                assert site.get(path, accept=accept, authorization=basic(token)).status_code == 500
    log = (tmp_path / "nginx/access.log").read_text()
    assert f'GET {wheel} HTTP/1.1" 200' in log
    assert token not in log


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, None),
        ({"HTTP": "[::1]:80", "PUBLIC_URL": "https://farm.example/"}, None),
        ({"HTTP": "0.0.0.0:80", "TLS_CERTIFICATE": "farm.crt"}, None),
        ({"HTTP": "0.0.0.0:80", "REQUIRE_TOKEN": "false"}, None),
        ({"HTTP": "0.0.0.0:80"}, "0.0.0.0:80 serves plain HTTP"),
        ({"HTTP": "farm.example:80", "PUBLIC_URL": "https://farm.example/"}, "serves plain HTTP"),
        ({"PUBLIC_URL": "http://farm.example/"}, "public_url starts with http://"),
    ],
)
def test_a_warning_comes_when_tokens_would_cross_a_network_in_clear_text(tmp_path, variables, cause):
    variables = {"HOME": str(tmp_path), "REQUIRE_TOKEN": "true"} | variables
    settings = load_settings({f"WHEELFARM_{key}": value for key, value in variables.items()})
    assert [cause in warning for warning in clear_text_warnings(settings)] == ([True] if cause else [])


def test_the_commands_and_the_pages_warn(environment, farm, site, tmp_path):
    exposed = environment | {"WHEELFARM_HTTP": "0.0.0.0:8080"}
    added = wheelfarm(exposed, "token", "add", "pi-1")
    assert "clear text" in added.stderr
    with pytest.raises(FarmError, match="clear text"):
        doctor._CHECKS["web"](load_settings(exposed))
    assert "wheelfarm-tokens.conf" in wheelfarm(environment, "export", tmp_path / "export").stderr
    login = basic(added.stdout.strip())
    assert "clear text" in site.get("/", authorization=login, host="farm.example").text
    assert "clear text" not in site.get("/", authorization=login).text
