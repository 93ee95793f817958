"""Fresh Debian machines under a real systemd, in namespaces that can change nothing of the host's.

They share one user namespace, whose root is nobody on the host, and one network with its own loopback.
"""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.commands import wait_for
from tests.support.manual import commands_in
from wheelfarm_master.config.settings import configured_index
from wheelfarm_slave.roots.cache import cache_key

CHECKOUT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("WHEELFARM_CACHE") or CHECKOUT / ".tools" / "cache")
FIRST_ID = 2**30
_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}
_WAY_TO_THE_ARCHIVE = ("Acquire::http", "Acquire::Check-")
SLIRP_NAME_SERVER = "10.0.2.3"
_PACKAGES = ("systemd-sysv", "dbus", "sudo", "curl", "ca-certificates")


def debian_image(suite, *options, packages=(), system=_PACKAGES, prefix=()):
    """A minimal Debian, by default with systemd, as a tar in the cache. The options are mmdebstrap's."""
    options = [*options, "--quiet", "--variant=apt", f"--include={','.join([*system, *packages])}"]
    image = CACHE / "trial" / f"{suite}-{cache_key(options)}.tar"
    if not image.exists():
        image.parent.mkdir(parents=True, exist_ok=True)
        draft = image.with_suffix(f".{os.getpid()}")
        host_settings = subprocess.check_output(["apt-config", "dump"], text=True).splitlines()
        options += [f"--aptopt={line}" for line in host_settings if line.startswith(_WAY_TO_THE_ARCHIVE)]
        with draft.open("wb") as archive:
            command = [*prefix, "mmdebstrap", *options, "--dpkgopt=force-unsafe-io", suite, "-"]
            subprocess.run(command, stdout=archive, cwd="/", check=True)
        draft.rename(image)
    return image


def copy_of_checkout():
    """The working tree as a tar archive, without what git ignores."""
    git = ["git", "-c", f"safe.directory={CHECKOUT}", "ls-files", "-zco", "--exclude-standard"]
    files = subprocess.check_output(git, cwd=CHECKOUT)
    pack = ["tar", "-c", "--null", "--ignore-failed-read", "--files-from=-"]
    return subprocess.run(pack, cwd=CHECKOUT, input=files, stdout=subprocess.PIPE).stdout


@contextlib.contextmanager
def background(command, **options):
    with subprocess.Popen(command, **{"stdin": subprocess.DEVNULL} | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def user_namespace(*others):
    """The id of a process that holds one with a whole system's users, and any other new namespaces."""
    with background(["unshare", "--user", *others, "cat"], stdin=subprocess.PIPE) as holder:
        process = Path(f"/proc/{holder.pid}")
        wait_for(lambda: (process / "comm").read_text() == "cat\n")
        for table in ("uid_map", "gid_map"):
            (process / table).write_text(f"0 {FIRST_ID} 65536")
        yield holder.pid


@contextlib.contextmanager
def private_network():
    """The command prefix that enters the namespaces. It reaches what the host does, but not its loopback."""
    with user_namespace("--net") as holder:
        slirp = ["slirp4netns", "--configure", "--mtu=65520", "--disable-host-loopback", "--netns-type=path"]
        with background([*slirp, f"/proc/{holder}/ns/net", "tap0"]):
            wait_for(lambda: "tap0" in Path(f"/proc/{holder}/net/route").read_text())
            yield ["nsenter", f"--target={holder}", "--user", "--net"]


@contextlib.contextmanager
def _delegated_cgroup():
    """A new cgroup below this process's own, which the machine's systemd may manage."""
    mounts = subprocess.check_output(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], text=True)
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    cgroup = Path(tempfile.mkdtemp(prefix="wheelfarm-trial-", dir=mounts.splitlines()[0] + own))
    try:
        cgroup.chmod(0o755)
        for name in (".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
            os.chown(cgroup / name, FIRST_ID, FIRST_ID)
        yield cgroup
    finally:
        (cgroup / "cgroup.kill").write_text("1")
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()


class Shell:
    """Running scripts on a machine, as root. A subclass says how to get there."""

    def _command(self, script):
        raise NotImplementedError

    def run(self, script, *, check=True, stdin=b""):
        """Returns its exit status and output."""
        done = subprocess.run(self._command(script), env=_ENVIRONMENT, input=stdin, capture_output=True)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert not (check and done.returncode), f"{script}\n{done.stdout}\n{done.stderr}\n{self.journal()}"
        return done

    def output(self, script):
        return self.run(script).stdout.strip()

    def write(self, path, data):
        self.run(f"install -Dm 644 /dev/null {shlex.quote(path)}; cat > {shlex.quote(path)}", stdin=data)

    def journal(self):
        return self.run("journalctl --no-pager --lines 60", check=False).stdout

    def follow(self, page, *headings):
        """Run the commands that the manual has under those headings, in the checkout."""
        return self.run(f"cd /root/wheelfarm\n{commands_in(page, *headings)}")

    def unit_property(self, unit, name):
        return self.output(f"systemctl show --value --property {name} {unit}")

    def settle_in(self):
        """Give it the host's way to the package archives, and a copy of this checkout in /root/wheelfarm."""
        self.write("/etc/resolv.conf", f"nameserver {SLIRP_NAME_SERVER}\n".encode())
        for certificate in Path("/usr/local/share/ca-certificates").glob("*.crt"):
            self.write(str(certificate), certificate.read_bytes())
        self.run("update-ca-certificates; echo 127.0.0.1 localhost $(uname -n) > /etc/hosts")
        pip = f"[global]\nindex-url = {configured_index()}\ncert = /etc/ssl/certs/ca-certificates.crt\n"
        self.write("/etc/pip.conf", pip.encode())
        self.run("mkdir /root/wheelfarm; tar -xC /root/wheelfarm --no-same-owner", stdin=copy_of_checkout())


class Machine(Shell):
    def __init__(self, network, folder, cgroup):
        self._network = network
        self._folder = folder
        self._cgroup = cgroup
        self.root = folder / "root"

    def _spawn_prefix(self, cgroup):
        return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup]

    def unpack(self, image):
        self.root.mkdir()
        for path in (self._folder, self.root):
            os.chown(path, FIRST_ID, FIRST_ID)
        with image.open("rb") as archive:
            unpack = ["tar", "-xC", self.root, "--exclude=./dev/*", "--numeric-owner"]
            subprocess.run([*self._network, *unpack], stdin=archive, check=True)
        shutil.copy(Path(__file__).with_name("boot"), self._folder)

    def boot(self):
        unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount", "--uts", "--ipc", "--cgroup"]
        command = [*self._network, *unshare, self._folder / "boot", self.root]
        self._process = subprocess.Popen(
            [*self._spawn_prefix(self._cgroup), *command], stdin=subprocess.DEVNULL, cwd="/"
        )
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children")
        self._init = int(wait_for(children.read_text))
        wait_for(lambda: Path(f"/proc/{self._init}/root/run/systemd/private").exists())
        self.run("systemctl is-system-running --wait", check=False)

    def shut_down(self):
        os.kill(self._init, signal.SIGRTMIN + 4)
        self._process.wait(120)
        for folder, _, _ in list(os.walk(self._cgroup, topdown=False))[:-1]:
            Path(folder).rmdir()

    def _command(self, script):
        enter = ["nsenter", f"--target={self._init}", "--all", "--root", "--wd"]
        return [*self._spawn_prefix(self._cgroup / "init.scope"), *enter, "bash", "-ec", script]


@contextlib.contextmanager
def fresh_machine(network, image):
    with tempfile.TemporaryDirectory(prefix="wheelfarm-trial-") as folder, _delegated_cgroup() as cgroup:
        machine = Machine(network, Path(folder), cgroup)
        machine.unpack(image)
        machine.boot()
        machine.settle_in()
        yield machine
