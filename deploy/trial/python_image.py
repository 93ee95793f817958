"""An image that is made as python:3.13-slim-bookworm is, and a real registry for it on loopback.

Its CPython is compiled from trixie's source package, once, and stays in the cache.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from deploy.trial.machines import CACHE, background
from tests.support.commands import free_port, wait_for
from tests.support.images import layers_without_python, write_image
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.debian.later_releases import LaterRelease
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.native_tools import PYTHON, with_native_tools
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox import runner
from wheelfarm_slave.sandbox.isolation import Mount

_LIBRARIES = ("libbz2-1.0", "libffi8", "liblzma5", "libssl3", "zlib1g")
_HEADERS = ("libbz2-dev", "libffi-dev", "liblzma-dev", "libssl-dev", "zlib1g-dev")
# It goes on where an interrupted run stopped. To save time it is not optimised, and lacks some modules.
# Extensions get Debian's -O2 from it, so that their build times compare.
_SCRIPT = r"""
[ -d Python ] || { mkdir -p new; tar -xf *.orig.tar.xz -C new --strip-components=1; mv new Python; }
cd Python
[ -e Makefile ] || ./configure -q --enable-shared --disable-test-modules --with-ensurepip=no \
    --without-static-libpython OPT='-DNDEBUG -g -O2 -Wall' CFLAGS_NODIST=-g0
echo "*disabled*
_asyncio _codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw _decimal _elementtree _lsprof
_interpchannels _interpqueues _interpreters _multibytecodec _pickle _sha3 _zoneinfo cmath" > local
cmp -s local Modules/Setup.local || { cp local Modules/Setup.local; make -s Makefile; }
export CFLAGS_NODIST='-O0 -w'
make -s -j2 LDFLAGS="-Wl,--strip-all,-rpath='\$\$ORIGIN/../lib'"
make -s install DESTDIR=/mnt/installed COMPILEALL_OPTS=--help >/dev/null
ln -sf python3 /mnt/installed/usr/local/bin/python
tar -cf /mnt/draft.tar -C /mnt/installed --owner=0 --group=0 --exclude=__pycache__ usr
mv /mnt/draft.tar /mnt/python.tar
"""


def python_image():
    """Its OCI folder."""
    folder = CACHE / "trial/python-image"
    if not (folder / "oci-layout").exists():
        python = _compiled_python(CACHE / "trial/compiled-python").read_bytes()
        with Cache(CACHE) as cache:
            bookworm = Roots(BUILT_IN_TARGETS["bookworm-armv7l"], cache, print).runtime(_LIBRARIES)
            write_image(folder, {"armv7l": [*layers_without_python(bookworm), python]})
    return folder


def _compiled_python(folder):
    if (folder / "python.tar").exists():
        return folder / "python.tar"
    folder.mkdir(parents=True, exist_ok=True)
    with Cache(CACHE) as cache:
        roots = Roots(BUILT_IN_TARGETS["bookworm-armv7l"], cache, print)
        trixie = LaterRelease("trixie", roots.target, cache, print)
        trixie.download_source(trixie.source_of("python3.13"), folder)
        toolbox = with_native_tools(roots, roots.build(_HEADERS), without=[PYTHON])
        ended = runner.run(
            toolbox.root,
            ["sh", "-ec", _SCRIPT],
            output=lambda data: sys.stdout.write(data.decode(errors="replace")),
            mounts=[Mount(folder, "/mnt", writable=True)],
            environment=toolbox.variables,
            directory="/mnt",
        )
    assert ended.exit_status == 0
    return folder / "python.tar"


@contextlib.contextmanager
def pushed(image):
    """The image's name in a new registry, which has it in Docker's own format."""
    address = f"127.0.0.1:{free_port()}"
    name = f"docker://{address}/library/python:3.13-slim"
    with tempfile.TemporaryDirectory() as folder:
        storage = {"filesystem": {"rootdirectory": folder}}
        settings = {"version": 0.1, "storage": storage, "http": {"addr": address}}
        Path(folder, "config.yml").write_text(json.dumps(settings))
        serve = ["docker-registry", "serve", f"{folder}/config.yml"]
        push = ["skopeo", "copy", "-q", "--format=v2s2", "--dest-tls-verify=false", "oci:.:latest", name]
        with background(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            wait_for(lambda: subprocess.run(push, cwd=image).returncode == 0)
            yield name
