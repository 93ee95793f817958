"""The layer with this machine's rustc and cargo. `inside/rustc.py` says how they build as the target's do."""

import re
from pathlib import Path

from wheelfarm_slave.roots.host_binaries import (
    NATIVE_PREFIX,
    UnfitError,
    copy_file,
    keep_emulated,
    link_folder,
    matching_donor,
    output_of,
    require_same_output,
    transplant,
    write_file,
    write_link,
    write_script,
)
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import Root

_HOME = f"{NATIVE_PREFIX}/rust"
_RUSTC = "/usr/bin/rustc"
_CARGO = "/usr/bin/cargo"
# A macro is linked with these names, and with the C library.
_LIBRARIES = ("libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1")
_PROBE = """
cd /tmp
echo 'extern crate proc_macro; use proc_macro::TokenStream;
#[proc_macro] pub fn same(input: TokenStream) -> TokenStream { input }' > same.rs
echo '#[no_mangle] pub fn probe(n: u64, m: usize) -> u64 { same::same!(n / m as u64) }' > probe.rs
rustc --crate-type proc-macro same.rs --out-dir .
rustc --edition 2021 --crate-type lib -O --emit asm probe.rs --extern same=libsame.so
cat probe.s
rustc -vV
rustc --print cfg --print sysroot --print target-libdir
"""


def rust_versions(root: Root) -> dict[str, str]:
    names = ("rustc", "cargo", "rustc-web", "cargo-web") if root.resolve(_RUSTC) else ()
    return {name: root.packages[name] for name in names if name in root.packages}


def make_rust_layer(twin: Roots, root: Root, layer: Path) -> None:
    donor = matching_donor(twin, rust_versions(root))
    programs = {f"{_HOME}/bin/rustc": _RUSTC, f"{_HOME}/bin/ld": "/usr/bin/ld.bfd"}
    if root.resolve(_CARGO):
        programs[f"{_HOME}/bin/cargo"] = _CARGO
    transplant(donor, programs, layer, "rust")
    link_folder(donor, "/usr/lib/rustlib", layer, f"{_HOME}/lib/rustlib")
    for library in _LIBRARIES:
        write_link(layer, f"{_HOME}/link/{library.rpartition('.')[0]}", f"../{library}")
    # Before glibc 2.33, functions such as stat are only in the static part.
    static = f"{_HOME}/link/libc_nonshared.a"
    copy_file(donor, f"/usr/lib/{donor.target.machine.triplet}/libc_nonshared.a", layer, static)
    write_file(layer, f"{_HOME}/link/libc.so", f"GROUP ({_HOME}/libc.so.6 {static})\n")
    version = output_of(root, "rustc -vV", layer)
    if not (host := re.search(r"^host: (\S+)", version, re.MULTILINE)):
        raise UnfitError("rustc does not name its machine")
    write_script(
        layer,
        root.resolve(_RUSTC) or _RUSTC,
        "rustc.py",
        native=f"{_HOME}/bin/rustc",
        emulated=keep_emulated(root, _RUSTC, layer),
        target=host[1],
        sysroot=_HOME,
        version=version,
    )
    if cargo := root.resolve(_CARGO):
        write_script(layer, cargo, "cargo.sh", native=f"{_HOME}/bin/cargo", target=host[1])
    require_same_output(root, _PROBE, layer)
