"""Namespaces of a test's own, where it may break a link or fill a disk."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

TOOLS = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


class Namespace:
    def __init__(self, holder, kind):
        self.prefix = ["nsenter", f"--target={holder.pid}", "--user", kind, "--preserve-credentials"]

    def run(self, *command, check=True):
        return subprocess.run([*self.prefix, *map(str, command)], env=os.environ | TOOLS, check=check)


@contextlib.contextmanager
def namespace(kind):
    """`kind` is --net or --mount. Put `.prefix` before a command to run it inside."""
    command = ["unshare", "--user", "--map-root-user", kind, "sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield Namespace(holder, kind)


class Link:
    """A way from this network to a port inside a network namespace, over that namespace's loopback."""

    def __init__(self, network, inner_port):
        self._network, self._inner_port, self._relay = network, inner_port, None
        self._entrance = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._entrance.getsockname()[1]}"
        self.recover()

    def __enter__(self):
        self._start_relay()
        return self

    def __exit__(self, *_):
        self._stop_relay()
        self._entrance.close()

    def crawl(self, rate):
        self._network.run(*f"tc qdisc replace dev lo root tbf rate {rate} burst 16k latency 200ms".split())

    def stall(self):
        """Packets vanish, and neither end is told."""
        self._network.run("ip", "link", "set", "lo", "down")

    def recover(self):
        self._network.run("ip", "link", "set", "lo", "up", "mtu", "1500")

    def drop(self):
        """Every connection closes, with whatever was on its way."""
        self._stop_relay()
        self._start_relay()

    def _start_relay(self):
        relay = [sys.executable, Path(__file__).with_name("relay.py"), str(self._inner_port)]
        self._relay = subprocess.Popen([*self._network.prefix, *relay], stdin=self._entrance)

    def _stop_relay(self):
        self._relay.kill()
        self._relay.wait()
