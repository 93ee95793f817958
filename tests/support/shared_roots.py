"""Makes the build roots that tests share, ahead of the tests: python -m tests.support.shared_roots

That takes as long as Debian's archive likes. Left to the first test that builds, it would count against
that test's timeouts.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager

from tests.support.clients import install_clients
from tests.support.cosign import cosign
from tests.support.debian_programs import debian_pip
from tests.support.other_postgres import two_versions
from tests.support.slots import NATIVE, LocalFarm, shared_cache
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.config.settings import configured_index
from wheelfarm_master.queue.root_updates import scheduled_update
from wheelfarm_slave.building.device_environment import device_root
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import Environments
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.packaging import debian_packaging
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.native_tools import with_native_tools
from wheelfarm_slave.roots.target_roots import Roots

AUTOCONF = ("autoconf",)
RUST = ("cargo-web", "rustc-web")
ARM = BUILT_IN_TARGETS["bookworm-armv7l"]
_BEGAN = time.monotonic()


def say(text):
    print(f"{time.monotonic() - _BEGAN:4.0f} s  {text}", flush=True)


@contextmanager
def roots_of(target):
    # A master's orders ask for this generation. With another, they would fetch the lists again.
    updated_to = scheduled_update(load_settings({"WHEELFARM_HOME": str(shared_cache())}))
    with Cache(shared_cache(), updated_to=updated_to) as cache:
        yield Roots(target, cache, say)


def build_root(target, *packages):
    upstream = configured_index()
    with roots_of(target) as roots, closing(Downloads(upstream)) as downloads:
        with_native_tools(roots, roots.build(packages))
        Environments(roots, upstream, downloads, LocalFarm()).pip()


def native_rust():
    with roots_of(NATIVE) as roots:
        roots.runtime(RUST)


def device():
    with roots_of(NATIVE) as roots:
        device_root(roots, (), None)


def file_index(target):
    with roots_of(target) as roots:
        FileIndex(roots).named("zlib.h")
        debian_packaging(roots, "pyyaml")


def main():
    # The first step is the longest by far, and ends sooner for what the next two make.
    with ProcessPoolExecutor(3) as pool:
        steps = [
            pool.submit(build_root, ARM, *RUST),
            pool.submit(build_root, NATIVE),
            pool.submit(native_rust),
            pool.submit(file_index, NATIVE),
            pool.submit(file_index, ARM),
            pool.submit(install_clients),
            pool.submit(two_versions),
            pool.submit(debian_pip, "trixie"),
            pool.submit(cosign),
            pool.submit(device),
            pool.submit(build_root, ARM, *AUTOCONF),
        ]
        for step in steps:
            step.result()
    say("the shared build roots are ready")


if __name__ == "__main__":
    main()
