"""Moving an entry from one machine's cache to another's. Its key means the same on both."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.targets import Target
from wheelfarm_common.protocol.packs import APT_KINDS, LAYER_KINDS, Pack
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_slave.roots.apt import write_apt_settings
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.roots.unpacking import write_guard
from wheelfarm_slave.sandbox.host_programs import complaint, require, run_program

# The compilers of a build root have most of their code in common, which a window of 64 MiB finds.
_ZSTD = "--use-compress-program=zstd --long=26"
# The first may hold the password of this host's proxy. The second suits only this host's apt.
_OF_THIS_HOST = ("./etc/apt/apt.conf", "./var/cache/apt/*")
_ARCHIVE = "content.tar.zst"
_RECORD = "pack.json"


def pack_entry(cache: Cache, content: Path) -> tuple[Path, Pack]:
    """The pack of an entry that is in use, with its file. That is an entry too."""
    kind, key = content.parts[-3:-1]

    def make(folder: Path) -> None:
        require("zstd")
        archive = folder / _ARCHIVE
        left_out = [f"--exclude={path}" for path in _OF_THIS_HOST] if kind in APT_KINDS else []
        result = run_program(["tar", "--create", _ZSTD, "-f", archive, "-C", content, *left_out, "."])
        if result.returncode:
            raise MachineError(f"Cannot pack {content}: {complaint(result, folder)}")
        pack = Pack(kind, key, hash_file(archive), archive.stat().st_size)
        (folder / _RECORD).write_text(json.dumps(to_json(pack)))

    # An entry that was evicted and made again may have other packages under the same key.
    folder = cache.entry("packs", cache_key(kind, key, (content.parent / "size").stat().st_mtime), make)
    return folder / _ARCHIVE, from_json(Pack, json.loads((folder / _RECORD).read_text()))


def unpack_entry(cache: Cache, pack: Pack, target: Target, fetch: Callable[[Pack, Path], None]) -> None:
    """Nothing is fetched if the cache has the entry."""

    def make(content: Path) -> None:
        require("zstd")
        with tempfile.TemporaryDirectory(dir=content.parent) as scratch:
            fetch(pack, archive := Path(scratch, _ARCHIVE))
            extract = ["tar", "--extract", _ZSTD, "--no-same-owner", "--no-same-permissions"]
            result = run_program([*write_guard(content), *extract, "-f", str(archive), "-C", str(content)])
        if result.returncode:
            raise MachineError(f"Cannot unpack {pack.filename}: {complaint(result, content)}")
        # Links in a layer are followed inside its root. Any other entry is read and written on the host.
        if pack.kind not in LAYER_KINDS and any(path.is_symlink() for path in content.rglob("*")):
            raise MachineError(f"{pack.filename} holds a link")
        if pack.kind in APT_KINDS:
            write_apt_settings(target, content)

    cache.entry(pack.kind, pack.key, make)
