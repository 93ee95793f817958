"""What the tests show on Debian 12 for ARMv7 or for this machine, on targets whose roots take minutes."""

import pytest

from tests.acceptance.test_other_python import check_a_wheel, tarball  # noqa: F401
from tests.integration.building.test_emulated_builds import check_an_extension
from tests.support.slots import shared_cache
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.native_tools import with_native_tools
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.runner import capture


@pytest.mark.parametrize("name", ["trixie-armv7l", "bookworm-aarch64"])
def test_an_extension_is_built_for_the_target_and_imports_there(bench, name):
    check_an_extension(bench, BUILT_IN_TARGETS[name])


def test_a_protected_function_with_alloca_gets_the_targets_own_layout_on_aarch64():
    source = "void use(char *); void f(int n) { char a[n], b[8]; use(a); use(b); }"
    script = f"cd /tmp; echo '{source}' > a.c; gcc -O2 -fstack-protector-strong -fno-ident -S a.c -o -"
    with Cache(shared_cache()) as cache:
        roots = Roots(BUILT_IN_TARGETS["bookworm-aarch64"], cache)
        native = capture(with_native_tools(roots, roots.build()).root, ["sh", "-c", script])
        assert native == capture(roots.build(), ["sh", "-c", script])
    assert "__stack_chk_fail" in native[1]


def test_bookworms_python_serves_on_trixie_which_has_another(upstream, environment, tarball, tmp_path):  # noqa: F811
    check_a_wheel(upstream, environment, tarball, tmp_path, "trixie")
