"""Targets with `manylinux = true`. `make device-trial` builds a real one for ARMv7."""

import re
import zipfile
from dataclasses import replace

import pytest

from tests.support.prebuilt import EXTENSION, NATIVE_TAG
from tests.support.slots import NATIVE
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.wheel_warnings import WarningCode

TOOLS = ("auditwheel", "packaging", "patchelf", "pyelftools")
PORTABLE = replace(NATIVE, manylinux=True)
WITH_YAML = "#include <yaml.h>\nlong answer(void) { return *yaml_get_version_string(); }\n"


def test_a_portable_wheel_has_its_licences_and_the_same_bytes_each_time(prebuilt):
    prebuilt.upstream.pass_through(*TOOLS)
    sources = {"fast.c": EXTENSION, "answer.c": WITH_YAML}
    files = prebuilt.compile("$CC fast.c answer.c -lyaml -o fast.so", sources, ["libyaml-dev"])
    options = {"tag": NATIVE_TAG, "packages": ["libyaml-dev"], "target": PORTABLE}
    first, second = (prebuilt.verify(files, **options) for _ in range(2))
    assert (first.verdict.runtime_packages, first.verdict.warnings, first.verdict.failures) == ((), (), ())
    assert first.path.read_bytes() == second.path.read_bytes()
    with zipfile.ZipFile(first.path) as wheel:
        assert "gadget-1.0.dist-info/licenses/debian/libyaml-0-2/copyright" in wheel.namelist()
        [bundled] = re.findall(r"gadget\.libs/(\S+)", " ".join(wheel.namelist()))
    assert bundled.startswith("libyaml-0")


@pytest.mark.parametrize(
    ("answer", "linking", "place"),
    [
        ("return 42;", "-z execstack", r"trixie \(.*executable stack"),
        ("void *volatile gone = _PyUnicode_Ready; return !!gone;", "", "trixie's Python.*_PyUnicode_Ready"),
    ],
)
def test_a_wheel_that_a_newer_release_refuses_gets_a_warning(prebuilt, answer, linking, place):
    prebuilt.upstream.pass_through(*TOOLS)
    sources = {"fast.c": EXTENSION, "answer.c": f"#include <Python.h>\nlong answer(void) {{ {answer} }}"}
    files = prebuilt.compile(f"$CC fast.c answer.c {linking} -o fast.abi3.so", sources)
    (warning,) = prebuilt.judge(files, tag=f"cp311-abi3-{NATIVE.platform}", target=PORTABLE).warnings
    assert warning.code is WarningCode.NOT_PORTABLE
    assert re.search(f"does not load on {place}", warning)


def test_a_narrow_time_t_that_is_passed_to_python_gets_a_warning(prebuilt, monkeypatch):
    prebuilt.upstream.pass_through(*TOOLS)
    monkeypatch.setattr(Target, "has_wide_time", False)
    answer = "#include <Python.h>\nlong answer(void) { return !!_PyLong_FromTime_t(0); }"
    files = prebuilt.compile("$CC fast.c answer.c -o fast.so", {"fast.c": EXTENSION, "answer.c": answer})
    (warning,) = prebuilt.judge(files, tag=NATIVE_TAG, target=PORTABLE).warnings
    assert "passes a 32-bit time_t to _PyLong_FromTime_t" in warning
