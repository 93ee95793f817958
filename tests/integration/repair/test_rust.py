"""Rust projects, with Debian's toolchain. The only crate registry here is a stand-in on loopback."""

import functools
import hashlib
import json
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.projects import PACKAGES
from wheelfarm_common.model.states import Reason, State
from wheelfarm_slave.repair.crates import INDEX_VARIABLE


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """The folder of a sparse registry that holds one crate."""
    folder = tmp_path / "registry"
    (folder / "fo/rt").mkdir(parents=True)
    with tarfile.open(folder / "forty-two.crate", "w:gz") as crate:
        for name in ("Cargo.toml", "src/lib.rs"):
            crate.add(PACKAGES / "broken/vendored-crates/vendor/forty-two" / name, f"forty-two-1.0.0/{name}")
    checksum = hashlib.sha256((folder / "forty-two.crate").read_bytes()).hexdigest()
    entry = {"name": "forty-two", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    (folder / "fo/rt/forty-two").write_text(json.dumps(entry))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        origin = f"http://127.0.0.1:{server.server_port}"
        (folder / "config.json").write_text(json.dumps({"dl": origin + "/{crate}.crate"}))
        monkeypatch.setenv(INDEX_VARIABLE, f"sparse+{origin}/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def test_a_vendored_maturin_project_builds_on_the_first_try(builder, registry):
    report = builder("vendored-crates")
    assert (report.state, report.repairs) == (State.BUILT, ())
    assert report.learned.debian_packages == ("cargo-web", "rustc-web")
    assert report.inventory.crates == ("forty-two@1.0.0",)


def test_a_build_that_calls_cargo_gets_it(builder, registry):
    assert builder("missing-rust").learned.debian_packages == ("cargo-web", "rustc-web")


def test_crates_are_fetched_outside_the_build(builder, registry):
    assert builder("crates-unavailable").state is State.BUILT


def test_a_crate_that_cannot_be_fetched_is_a_failed_download(builder, registry):
    (registry / "forty-two.crate").unlink()
    assert builder("crates-unavailable").diagnosis.reason is Reason.DOWNLOAD_FAILED
