"""Makes the build roots that tests share, ahead of the tests: python -m tests.support.shared_roots

That takes as long as Debian's archive likes. Left to the first test that builds, it would count against
that test's timeouts.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.support.clients import debian_pip, install_clients
from tests.support.cosign import cosign
from tests.support.other_postgres import two_versions
from tests.support.slots import NATIVE, LocalFarm, shared_cache
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.config.settings import configured_index
from wheelfarm_slave.building.device_environment import device_root
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import Environments
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.native_tools import with_native_tools
from wheelfarm_slave.roots.target_roots import Roots

AUTOCONF = ("autoconf",)
RUST = ("cargo-web", "rustc-web")
ARM = BUILT_IN_TARGETS["bookworm-armv7l"]


def main():
    began, upstream = time.monotonic(), configured_index()

    def say(text):
        print(f"{time.monotonic() - began:4.0f} s  {text}", flush=True)

    def build_root(target, *packages):
        with Cache(shared_cache()) as cache, closing(Downloads(upstream)) as downloads:
            roots = Roots(target, cache, say)
            with_native_tools(roots, roots.build(packages))
            Environments(roots, upstream, downloads, LocalFarm()).pip()

    def device():
        with Cache(shared_cache()) as cache:
            device_root(Roots(NATIVE, cache, say), (), None)

    def file_index():
        with Cache(shared_cache()) as cache:
            FileIndex(Roots(NATIVE, cache, say)).named("zlib.h")

    # Each waits for the network about as long as it computes.
    with ThreadPoolExecutor(4) as pool:
        steps = [
            pool.submit(build_root, ARM, *RUST),
            pool.submit(build_root, NATIVE),
            pool.submit(file_index),
            pool.submit(install_clients),
            pool.submit(two_versions),
            pool.submit(cosign),
            pool.submit(debian_pip, "bookworm"),
            pool.submit(debian_pip, "trixie"),
            pool.submit(device),
            pool.submit(build_root, ARM, *AUTOCONF),
        ]
        for step in steps:
            step.result()
    say("the shared build roots are ready")


if __name__ == "__main__":
    main()
