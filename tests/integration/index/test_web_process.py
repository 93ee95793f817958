"""`wheelfarm web` as a service."""

import contextlib
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import wait_for, wheelfarm
from tests.support.site import publish, web_process
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db.cluster import USER, PrivateCluster
from wheelfarm_master.db.state import read_state
from wheelfarm_master.farm import open_farm


def advertised(farm):
    with farm.database.connect() as connection:
        return read_state(connection, "web")


def test_it_reports_to_systemd_and_the_farm_and_stops_cleanly_during_a_download(environment, farm):
    publish(farm, files={"sample.bin": bytes(30_000_000)}, compression=0)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(60)
        with web_process(environment | {"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()}) as site:
            assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"WATCHDOG=1"]
            assert site.get("healthz").status_code == 200
            assert advertised(farm) == {"url": site.url}
            [entry] = site.files("sample").values()
            with socket.create_connection(("127.0.0.1", int(site.url.split(":")[2].strip("/")))) as stalled:
                stalled.sendall(f"GET /{entry['url'].removeprefix(site.url)} HTTP/1.0\r\n\r\n".encode())
                assert stalled.recv(12) == b"HTTP/1.1 200"
                site.process.terminate()
                assert site.process.wait(60) == 0
            assert len(site.process.output().splitlines()) == 1, site.process.output()
    assert advertised(farm) is None


def test_a_port_in_use_gets_a_message_with_the_remedy(environment):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        [message] = wheelfarm(environment, "web", "--http", address, status=1).stderr.splitlines()
    assert f"{address}: the port is already in use" in message
    assert "--http" in message


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGQUIT], ids=["clean", "abrupt"])
def test_it_waits_for_postgres_to_restart_and_carries_on(environment, upstream, tmp_path, stop):
    postgres = PrivateCluster(tmp_path)
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as first_run:
        first_run.enter_context(postgres)
        # A short name for the socket's folder, which unlike the cluster's own outlasts a restart.
        folder = os.open(postgres.data, os.O_PATH)
        stack.callback(os.close, folder)
        host = f"/proc/{os.getpid()}/fd/{folder}"
        environment["WHEELFARM_DATABASE_URL"] = f"postgresql://{USER}@/postgres?host={host}"
        with open_farm(load_settings(environment)) as farm:
            stored = publish(farm)
            publish(farm, "unread")
        site = stack.enter_context(web_process(environment))
        known = site.files("sample")
        lock_file = postgres.data / "postmaster.pid"
        os.kill(int(lock_file.read_text().split()[0]), stop)
        wait_for(lambda: not lock_file.exists())
        first_run.close()

        assert site.get("healthz").status_code == 503
        assert site.files("sample") == known
        pool = stack.enter_context(ThreadPoolExecutor())
        page = pool.submit(site.page, "unread")
        download = pool.submit(site.get, known.popitem()[1]["url"])
        with postgres, open_farm(load_settings(environment)) as farm:
            assert page.result()["versions"] == ["1.0"]
            assert download.result().content == stored.read_bytes()
            assert site.get("healthz").status_code == 200
            publish(farm, version="2.0")
            assert site.page("sample")["versions"] == ["1.0", "2.0"]
        assert "Traceback" not in site.process.output()
