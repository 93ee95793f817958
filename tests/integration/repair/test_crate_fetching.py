"""Fetching a project's crates with real cargo from a registry on loopback, and resolving them offline."""

import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.support.projects import order_for, write_sdist
from tests.support.slots import make_slot
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.repair.crates import INDEX_VARIABLE, crate_mounts
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.runner import capture

PACKAGE = '[package]\nname = "gadget"\nversion = "1.0.0"\nedition = "2021"\n'


class Registry(BaseHTTPRequestHandler):
    """It answers as a proxy too, since it ignores the host in a request."""

    def do_GET(self):
        content = self.server.files.get(urlsplit(self.path).path)
        self.server.paths.append(self.path)
        self.send_response(200 if content else 404)
        self.end_headers()
        self.wfile.write(content or b"")


def publish(registry, name, *, optional=None, yanked=False):
    """A crate whose feature `more` brings the optional one. Gives its checksum."""
    manifest = PACKAGE.replace("gadget", name)
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "yanked": yanked}
    if optional:
        manifest += f'[dependencies]\n{optional} = {{version = "1", optional = true}}\n'
        manifest += f'[features]\nmore = ["{optional}"]\n'
        needed = {"name": optional, "req": "1", "features": [], "optional": True, "default_features": True}
        entry |= {"deps": [needed], "features": {"more": [optional]}}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as crate:
        for path, text in {"Cargo.toml": manifest, "src/lib.rs": ""}.items():
            member = tarfile.TarInfo(f"{name}-1.0.0/{path}")
            member.size = len(text)
            crate.addfile(member, io.BytesIO(text.encode()))
    entry["cksum"] = hashlib.sha256(packed.getvalue()).hexdigest()
    registry.files[f"/{name}.crate"] = packed.getvalue()
    registry.files[f"/{name[:2]}/{name[2:4]}/{name}"] = json.dumps(entry).encode()
    return entry["cksum"]


@pytest.fixture
def registry(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.origin, server.paths = f"http://127.0.0.1:{server.server_port}", []
        server.files = {"/config.json": json.dumps({"dl": server.origin + "/{crate}.crate"}).encode()}
        monkeypatch.setenv(INDEX_VARIABLE, f"sparse+{server.origin}/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def resolved(tmp_path, upstream):
    def resolved(files):
        """The crates that cargo finds for the project, with no network."""
        sdist = write_sdist(tmp_path, "gadget", "1.0", {"src/lib.rs": "", **files})
        upstream.add(sdist)
        order = order_for(sdist, f"{upstream.origin}/files/{sdist.name}", upstream.url)
        with Attempt(order, make_slot(tmp_path)) as attempt:
            recipe = Recipe(("cargo-web", "rustc-web"), options=BuildOptions(fetch_crates=True))
            root = attempt.roots.build(recipe.debian_packages)
            mounts = [*crate_mounts(attempt, recipe), Mount(attempt.sdist().path, "/opt/sdist")]
            script = "tar xf /opt/sdist; cd gadget*; cargo tree -q --offline --all-features --prefix none"
            ended, output = capture(root, ["sh", "-ec", script], mounts=mounts, directory="/tmp")
        assert ended.exit_status == 0, output
        return {line.split()[0] for line in output.splitlines() if line}

    return resolved


def test_a_yanked_crate_that_the_lock_file_pins_is_fetched(registry, resolved):
    checksum = publish(registry, "withdrawn", yanked=True)
    lock = (
        'version = 3\n[[package]]\nname = "gadget"\nversion = "1.0.0"\ndependencies = ["withdrawn"]\n'
        f'[[package]]\nname = "withdrawn"\nversion = "1.0.0"\nchecksum = "{checksum}"\n'
        'source = "registry+https://github.com/rust-lang/crates.io-index"\n'
    )
    assert "withdrawn" in resolved(
        {"Cargo.toml": f'{PACKAGE}[dependencies]\nwithdrawn = "1"', "Cargo.lock": lock}
    )


@pytest.mark.parametrize(
    "tables",
    [
        '[dependencies]\nengine = "1"\n[features]\nfast = ["engine/more"]',
        '[dependencies]\nengine = "1"\n[dev-dependencies]\nengine = {version = "1", features = ["more"]}',
        '[dependencies]\nmotor = {package = "engine", version = "1", optional = true}\n'
        '[features]\nfast = ["dep:motor", "motor?/more"]',
        '[workspace.dependencies]\nengine = "1"\n'
        '[dependencies]\nengine = {workspace = true, features = ["more"]}',
    ],
    ids=["features", "twice", "renamed and optional", "workspace"],
)
def test_without_a_lock_file_the_crates_of_its_features_are_fetched(registry, resolved, tables):
    publish(registry, "engine", optional="turbo")
    publish(registry, "turbo")
    assert resolved({"Cargo.toml": PACKAGE + tables}) == {"gadget", "engine", "turbo"}


def test_the_slaves_proxy_is_used(registry, resolved, monkeypatch):
    publish(registry, "engine")
    monkeypatch.setenv("CARGO_HTTP_PROXY", registry.origin)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    assert "engine" in resolved({"Cargo.toml": f'{PACKAGE}[dependencies]\nengine = "1"'})
    assert f"{registry.origin}/engine.crate" in registry.paths
