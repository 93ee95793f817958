"""Makes the build roots that tests share, ahead of the tests: python -m tests.support.shared_roots

That takes as long as Debian's archive likes. Left to the first test that builds, it would count against
that test's timeouts.
"""

import time
from contextlib import closing

from tests.support.clients import debian_pip
from tests.support.cosign import cosign
from tests.support.other_postgres import two_versions
from tests.support.slots import NATIVE, LocalFarm, shared_cache
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.config.settings import configured_index
from wheelfarm_slave.building.device_environment import device_root
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import Environments
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.native_tools import with_native_tools
from wheelfarm_slave.roots.target_roots import Roots

AUTOCONF = ("autoconf",)
RUST = ("cargo-web", "rustc-web")


def main():
    began, upstream = time.monotonic(), configured_index()

    def say(text):
        print(f"{time.monotonic() - began:4.0f} s  {text}", flush=True)

    with Cache(shared_cache()) as cache, closing(Downloads(upstream)) as downloads:
        for target in (NATIVE, BUILT_IN_TARGETS["bookworm-armv7l"]):
            roots = Roots(target, cache, say)
            with_native_tools(roots, roots.build())
            Environments(roots, upstream, downloads, LocalFarm()).pip()
        for packages in (AUTOCONF, RUST):
            with_native_tools(roots, roots.build(packages))
        device_root(Roots(NATIVE, cache, say), (), None)
        Roots(NATIVE, cache, say).apt.contents()
    two_versions()
    cosign()
    debian_pip("bookworm")
    debian_pip("trixie")
    say("the shared build roots are ready")


if __name__ == "__main__":
    main()
