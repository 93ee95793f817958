"""Container images of a test's own, in an OCI folder, and a registry on loopback that serves one."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from wheelfarm_slave.roots.apt import base_mirror
from wheelfarm_slave.roots.unpacking import STATUS
from wheelfarm_slave.sandbox.root import MANIFEST

_OCI = "application/vnd.oci.image"
PLATFORMS = {
    "armv7l": {"os": "linux", "architecture": "arm", "variant": "v7"},
    "aarch64": {"os": "linux", "architecture": "arm64", "variant": "v8"},
    "x86_64": {"os": "linux", "architecture": "amd64"},
}


class Special(NamedTuple):
    """A member that is no plain file, with one of tarfile's types."""

    kind: bytes
    destination: str = ""


def link(destination):
    return Special(tarfile.SYMTYPE, destination)


def _layer(files):
    if isinstance(files, bytes):
        return files
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, value in files.items():
            member, data = tarfile.TarInfo(name), b""
            member.mode, member.mtime = 0o4755, 1_700_000_000
            if isinstance(value, Special):
                member.type, member.linkname = value
            else:
                data = value.encode() if isinstance(value, str) else value
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def _store(folder, kind, content):
    if isinstance(content, dict):
        content = json.dumps({"schemaVersion": 2, "mediaType": f"{_OCI}.{kind}", **content}).encode()
    digest = hashlib.sha256(content).hexdigest()
    (folder / "blobs/sha256" / digest).write_bytes(content)
    return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}


def write_image(folder, variants, path="/usr/local/bin:/usr/bin:/bin"):
    """Each architecture has a list of layers, each a tar archive or files by name. Gives the digest."""
    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    manifests = []
    for architecture, layers in variants.items():
        tars = [_layer(files) for files in layers]
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(x).hexdigest()}" for x in tars]}
        config = {**PLATFORMS[architecture], "config": {"Env": [f"PATH={path}"]}, "rootfs": rootfs}
        manifest = {
            "config": _store(folder, "config.v1+json", json.dumps(config).encode()),
            "layers": [_store(folder, "layer.v1.tar+gzip", gzip.compress(x, 0, mtime=0)) for x in tars],
        }
        manifests.append(_store(folder, "manifest.v1+json", manifest) | {"platform": PLATFORMS[architecture]})
    top = _store(folder, "index.v1+json", {"manifests": manifests}) if len(manifests) > 1 else manifests[0]
    tagged = top | {"annotations": {"org.opencontainers.image.ref.name": "latest"}}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [tagged]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return top["digest"]


def official_layers(root, python_files):
    """As in python:3-slim: Debian's root without its Python, and another Python in /usr/local."""
    own = next(name for name in python_files if name.startswith("bin/python3.")).removeprefix("bin/")
    python = {f"usr/local/{name}": content for name, content in python_files.items()}
    return [*layers_without_python(root), python | {"usr/local/bin/python3": link(own)}]


def layers_without_python(root):
    base = {}
    for folder in reversed(root.folders):
        for path in sorted(folder.rglob("*")):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                base[name] = link(str(path.readlink()))
            elif path.is_file() and path.suffix != ".pyc":
                base[name] = path.read_bytes()
        if (folder / MANIFEST).exists():
            for package, files in json.loads((folder / MANIFEST).read_text()).items():
                base[f"var/lib/dpkg/info/{package}.list"] = "\n".join(files)
    base["etc/apt/sources.list"] = f"deb {base_mirror(root.target)} {root.target.suite} main\n"
    base["etc/apt/trusted.gpg"] = b"\x99key"
    debians = f"python{root.target.python_minor}"
    stanzas = base[STATUS].decode().split("\n\n")
    python_packages = ("Package: python3", "Package: libpython3")
    top = {
        STATUS: "\n\n".join(each for each in stanzas if not each.startswith(python_packages)),
        **dict.fromkeys(("usr/bin/.wh.python3", f"usr/bin/.wh.{debians}", f"usr/lib/.wh.{debians}"), ""),
    }
    return [base, top]


@contextmanager
def registry(folder):
    """Serves the folder's image under any name and tag, and gives its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            wanted = self.path.rpartition("/")[2]
            if not wanted.startswith("sha256:"):
                wanted = json.loads((folder / "index.json").read_text())["manifests"][0]["digest"]
            content = (folder / "blobs" / wanted.replace(":", "/")).read_bytes()
            self.send_response(200)
            if "/manifests/" in self.path:
                self.send_header("Content-Type", json.loads(content)["mediaType"])
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

        def handle(self):
            # skopeo tries HTTPS first, and would wait for an answer.
            if self.rfile.peek(1)[:1] == b"G":
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
