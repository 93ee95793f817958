"""A signed apt archive of a test's own, served on loopback."""

import base64
import functools
import hashlib
import subprocess
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def _output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        # Two versions of a list may have the same second on them.
        del self.headers["If-Modified-Since"]
        return super().send_head()


class AptArchive:
    """Put packages in `pool`, and call `publish`."""

    def __init__(self, folder, suite, architecture, *, old_key=False):
        """An old key has signed itself with SHA-1, as Raspbian's has."""
        self._old_key = old_key
        self._folder, self._suite, self._architecture = folder, suite, architecture
        self.pool = folder / "pool"
        self.pool.mkdir(parents=True)
        handler = functools.partial(_QuietHandler, directory=folder)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        # gpg's socket needs a short path.
        self._keys = tempfile.TemporaryDirectory()
        digest, kind = ("SHA1", "rsa2048") if self._old_key else ("SHA256", "ed25519")
        self._gpg(
            "--passphrase", "", "--cert-digest-algo", digest, "--quick-generate-key", "Test archive", kind
        )
        self.keyring = base64.b64encode(self._gpg("--export")).decode()
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        _output("gpgconf", "--homedir", self._keys.name, "--kill", "gpg-agent")
        self._keys.cleanup()

    def add(self, name, version, files, depends=""):
        """Make a package of texts by path, in place of any other version of it."""
        control = (
            f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: Test\nDescription: Test\n"
        )
        control += f"Depends: {depends}\n" if depends else ""
        with tempfile.TemporaryDirectory() as tree:
            for path, text in {"DEBIAN/control": control, **files}.items():
                Path(tree, path).parent.mkdir(parents=True, exist_ok=True)
                Path(tree, path).write_text(text)
            Path(tree, "DEBIAN").chmod(0o755)
            for older in self.pool.glob(f"{name}_*"):
                older.unlink()
            _output("dpkg-deb", "--root-owner-group", "--build", tree, self.pool)

    def publish(self):
        suite = self._folder / "dists" / self._suite
        listing = f"main/binary-{self._architecture}/Packages"
        packages = _output("dpkg-scanpackages", "pool", cwd=self._folder)
        (suite / listing).parent.mkdir(parents=True, exist_ok=True)
        (suite / listing).write_bytes(packages)
        release = (
            f"Codename: {self._suite}\nDate: Mon, 01 Jan 2024 00:00:00 UTC\nComponents: main\n"
            f"Architectures: {self._architecture}\n"
            f"SHA256:\n {hashlib.sha256(packages).hexdigest()} {len(packages)} {listing}\n"
        )
        (suite / "InRelease").write_bytes(
            self._gpg("--digest-algo", "SHA256", "--clearsign", input=release.encode())
        )

    def _gpg(self, *arguments, **options):
        return _output("gpg", "--batch", "--homedir", self._keys.name, *arguments, **options)
