"""What a project wants before it fails, and what its wheel lacks."""

import pytest

from tests.support.projects import write_sdist
from tests.unit.debian.test_suppliers import Index
from wheelfarm_common.diagnosis.findings import find
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.building.source import inspect_sdist
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.debian.packaging import Archive, Library
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.repair.gaps import Expected
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.pc_wheel import summarise
from wheelfarm_slave.repair.planning import is_feature

BINARIES = {
    "python3-paint": ("paintbox", "python3-paint-core"),
    "python3-paint-core": (
        "paintbox",
        "libc6, libjpeg62 (>= 2), libxcb1, libpaint1, libgfortran5, python3-other",
    ),
    "python3-other": ("other", "libgadget1"),
    "python3-reader": ("reader", "libzbar0 | libzbar1, python3:any, libjs-jquery, zbar-tools"),
    "libpaint1": ("paintbox", "libgadget1"),
    "libjpeg-dev": ("jpeg", "libjpeg62-dev"),
    "libjpeg62-dev": ("jpeg", "libjpeg62"),
    "libxcb1-dev": ("xcb", "libxcb1"),
    "libgadget-dev": ("gadget", "libgadget1"),
    "libcheck-dev": ("check", "libjpeg62"),
    "libunused-dev": ("unused", "libunused1"),
    **{name: (name, "") for name in ("libunused1", "libzbar0", "libgfortran5")},
    "libjpeg62": ("jpeg", ""),
    "libxcb1": ("xcb", ""),
    "libgadget1": ("gadget", ""),
}
USES_GADGET = {"setup.py": "['asound', 'gadget']", "a.c": "# include <gadget/config.h>"}
BUILD_DEPENDS = "libcheck-dev <!nocheck>, libjpeg-dev [linux-any] | libother-dev, libunused-dev, swig (>= 4)"


@pytest.fixture
def hints(tmp_path):
    return lambda files: Hints(inspect_sdist(write_sdist(tmp_path, "a", "1", files), 2**20))


def packaged():
    binaries = [{"Package": name, "Source": x[0], "Depends": x[1]} for name, x in BINARIES.items()]
    archive = Archive(binaries, [{"Package": "paintbox", "Build-Depends": BUILD_DEPENDS}])
    return archive.projects([("Paint_Box", "python/python3-paint")])


def test_debian_names_the_libraries_that_its_build_really_uses():
    packaging = packaged()["paint-box"]
    assert [(each.development, each.is_indirect) for each in packaging.libraries] == [
        ("libjpeg-dev", False),
        ("libxcb1-dev", False),
        ("libgadget-dev", True),
    ]
    assert packaging.tools == ("swig", "gfortran")


def test_a_package_goes_by_its_own_name_only_if_it_has_no_metadata():
    assert packaged()["reader"].runtime_libraries == ("libzbar0",)
    assert packaged()["reader"].companions == ("zbar-tools",)
    assert "paint" not in packaged()


@pytest.mark.parametrize(
    ("member", "bundled", "is_indirect", "expected"),
    [
        ("src/_shape.h", [], False, True),
        ("vendor/shape.h", [], False, False),
        ("vendor/shape.h", ["a.libs/libglyph-0123abcd.so.2"], False, True),
        ("src/a.c", [], True, False),
        ("src/a.c", ["a.libs/libshape-0123abcd.so.1"], True, True),
    ],
)
def test_a_library_that_debian_only_unbundles_is_no_feature(hints, member, bundled, is_indirect, expected):
    files = {"libshape-dev": ["/usr/include/shape.h"], "libshape1": ["/usr/lib/libshape.so.1"]}
    files["libglyph2"] = ["/usr/lib/libglyph.so.2"]
    library = Library("libshape-dev", ("libshape1",), ("libglyph2",), ("libshape-dev",), is_indirect)
    assert is_feature(library, hints({member: ""}), summarise(bundled), files.get) is expected


@pytest.mark.parametrize(
    ("upstreams", "debians"),
    [
        ("libSDL2_ttf-2-e6bdbc24.0.so.0.2000.1", "libSDL2_ttf-2.0.so.0"),
        ("libscipy_openblas64_-56d6093b.so", "libopenblas.so.0"),
        ("libopenblasp-r0-23e5df77.3.21.dev.so", "libblas.so.3"),
        ("libhdf5_hl-0b60eabd.so.310.0.2", "libhdf5_serial_hl.so.100"),
        ("libpng16-1bde1c40-0123abcd.so.16.43.0", "libpng16.so.16"),
    ],
)
def test_a_bundled_library_is_recognised_in_debians(upstreams, debians):
    assert library_name(upstreams) == library_name(debians) != library_name("libSDL2-2.0.so.0")


def gaps(hints, upstreams, binaries=(), libraries=(), requirements=(), log=""):
    expected = Expected(summarise(upstreams or ()), hints, Suppliers(Index(), "arm"))
    return [gap.name for gap in expected.gaps(binaries, libraries, requirements, log)]


def test_an_extension_that_pcs_get_is_a_gap_unless_it_is_for_their_processor_or_for_tests(hints):
    modules = ("a/_core", "a/_fast", "a/_fast_avx2", "a/_raw_aesni", "a/tests/_aid", f"{'0f' * 10}__mypyc")
    upstreams = [f"{name}.cpython-311-x86_64-linux-gnu.so" for name in modules]
    ours = ["a-1.data/platlib/a/_core.abi3.so", f"{'e1' * 10}__mypyc.cpython-311-arm-linux-gnueabihf.so"]
    assert gaps(hints({}), upstreams, ours) == ["a._fast"]


def test_a_module_for_an_x86_instruction_set_is_told_from_one_with_a_like_name(hints):
    for_x86 = ("_SHA256_shani", "_sha_ni", "ghash_pclmulqdq", "blit_AVX512", "_mul_adx", "kernels_i686")
    for_all = ("_SHA256", "_aes", "_assess", "_shanite")
    upstreams = [f"a/{name}.abi3.so" for name in (*for_x86, *for_all)]
    assert gaps(hints({}), upstreams, ["a/_core.abi3.so"]) == [f"a.{name}" for name in for_all]


@pytest.mark.parametrize(
    ("files", "linked", "expected"),
    [
        (USES_GADGET, ["libasound.so.2"], ["gadget"]),
        (USES_GADGET, ["libasound.so.2", "libgadget.so.1"], []),
        ({"setup.py": "['asound', 'gadget']"}, ["libasound.so.2"], []),
        ({"setup.py": "['asound', 'splinter']"}, ["libasound.so.2"], []),
        ({"setup.py": "['asound']"}, [], ["asound"]),
        ({"setup.py": ""}, [], ["asound", "gadget", "splinter"]),
        ({**USES_GADGET, **{f"src/gadget/{x}.c": "" for x in "abc"}}, ["libasound.so.2"], []),
    ],
)
def test_a_bundled_library_is_a_gap_unless_only_another_library_needs_it(hints, files, linked, expected):
    upstreams = [f"a.libs/lib{name}-0123abcd.so.1" for name in ("asound", "gadget", "splinter", "gfortran")]
    assert gaps(hints(files), upstreams, libraries=linked) == expected


@pytest.mark.parametrize(
    ("files", "planned", "expected"),
    [
        (USES_GADGET, ["libasound2-dev"], ["libgadget-dev"]),
        (USES_GADGET, ["libasound2-dev", "libgadget2-dev"], []),
        ({"setup.py": "['gadget']"}, [], []),
    ],
)
def test_a_library_whose_absence_would_be_a_gap_is_in_the_first_try(hints, files, planned, expected):
    pc = summarise(f"a.libs/lib{name}-0123abcd.so.1" for name in ("asound", "gadget", "splinter"))
    assert list(Expected(pc, hints(files), Suppliers(Index(), "arm")).packages_besides(planned)) == expected


def test_a_feature_that_pcs_lack_too_is_no_gap(hints):
    log = "12:00 *** WEBP support not available"
    assert gaps(hints({}), None, log=log) == ["WEBP"]
    assert gaps(hints({}), ["a.libs/libz-0123abcd.so.1"], libraries=["libz.so.1"], log=log) == []


@pytest.mark.parametrize(
    ("source", "script", "requirements", "expected"),
    [
        ("a/fast.pyx", "from Cython.Build import cythonize", [], ["a/fast.pyx"]),
        ("a/fast.pyx", "from Cython.Build import cythonize", ["cython"], []),
        ("a/fast.pyx", "import setuptools", [], []),
        ("tests/aid.pyx", "from Cython.Build import cythonize", [], []),
    ],
)
def test_cython_code_in_a_pure_wheel_is_a_gap(hints, source, script, requirements, expected):
    assert gaps(hints({source: "", "setup.py": script}), None, requirements=requirements) == expected


def test_the_ways_to_compile_are_absent_tools_and_switches_that_turn_it_on(hints):
    script = "import cffi, os\nfrom Cython import x\nos.getenv('A_USE_MYPYC'), os.getenv('A_NO_BUILD_EXT')"
    ways = hints({"setup.py": script}).ways_to_compile(["cffi"])
    assert list(ways) == [Recipe(build_requirements=("Cython",)), Recipe(environment={"A_USE_MYPYC": "1"})]


def test_a_meson_project_that_downloads_is_told_to_use_the_system(hints):
    options = "option('system-qhull', type: 'boolean', value: false)\noption('docs', type: 'boolean')"
    (way,) = filter(None, hints({"meson.options": options}).switches(Reason.NEEDS_NETWORK))
    assert way.options.meson_options == ("-Dsystem-qhull=true",)


def test_a_wrong_version_is_answered_in_the_projects_own_variable_and_not_a_librarys(hints):
    script = "os.getenv('A_VERSION', '1.0.0'), os.getenv('ZLIB_VERSION')"
    ways = hints({"setup.py": script}).switches(Reason.METADATA_MISMATCH)
    assert [way.environment for way in ways] == [{"A_VERSION": "{version}"}, {"A_VERSION": "v{version}"}]


def test_the_external_table_is_read_in_both_spellings_and_its_faults_are_passed_over(hints):
    table = """[external]
    build-requires = ["dep:virtual/compiler/c", "virtual:compiler/fortran", "dep:generic/swig@>=4", 7, "what"]
    host-requires = ["pkg:generic/OpenSSL", "dep:deb/debian/libyaml-dev", "dep:pypi/six",
                     "dep:generic/winpcap; platform_system == 'Windows'"]
    optional-host-requires = { fast = ["dep:virtual/interface/blas"], odd = 1 }
    """
    assert list(hints({"pyproject.toml": table}).external()) == [
        ("build-requires", "gfortran"),
        ("build-requires", "swig"),
        ("host-requires", "openssl"),
        ("debian", "libyaml-dev"),
        ("host-requires", "blas"),
    ]
    assert not list(hints({"pyproject.toml": "external = 1"}).external())


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("open('/proc/device-tree/compatible')", True),
        ("'BCM2835' in open('/proc/cpuinfo').read()", True),
        ("open('/proc/cpuinfo').read().count('processor')", False),
        ("description = 'For the Raspberry Pi'", False),
    ],
)
def test_a_script_that_asks_for_the_board_is_told_from_one_that_counts_cores(hints, script, expected):
    assert hints({"setup.py": script}).looks_for_a_board is expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'readme.md'", ["readme.md=README.md"]),
        ("a.c:1:1: fatal error: Gpio.h: No such file or directory", ["src/Gpio.h=src/gpio.h"]),
        ("error: package directory 'Src' does not exist", ["Src=src"]),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'requirements.txt'", []),
    ],
)
def test_a_name_in_another_case_gets_a_link(hints, line, expected):
    change = hints({"README.md": "", "src/gpio.h": ""}).other_spellings(find(line)[0].subject)
    assert [f"{name}={existing}" for name, existing in change.options.links.items()] == expected


def test_the_drivers_of_a_library_inside_the_pc_wheel_are_no_extensions():
    library = ["a/cam/libcam.so.6", "a/cam/drivers/canon.so", "a/cam/drivers/usb/serial.so"]
    extensions = ["a/_core.abi3.so", "a/helper.so", "a/cam/_bind.so", "a/cam/inner/_fast.abi3.so"]
    found = summarise([*library, *extensions]).extensions
    assert found == {"a._core", "a.helper", "a.cam._bind", "a.cam.inner._fast"}


@pytest.mark.parametrize("filename", ["libcode-gadget.so.1", "libcode-gadget-0123abcd.so.1.2"])
def test_a_bundled_library_that_carries_the_projects_name_is_recognised(filename):
    assert summarise([f"gadget.libs/{filename}", "gadget.libs/libgadget.so.1"]).libraries == {
        "code": "code",
        "gadget": "gadget",
    }


def test_an_extension_is_the_same_without_maturins_package_around_it(hints):
    assert gaps(hints({}), ["_a/_a.abi3.so", "b/c.abi3.so"], ["_a.abi3.so", "c.abi3.so"]) == ["b.c"]


def test_a_notice_that_a_library_was_not_found_is_a_gap(hints):
    log = "T   INFO: Kerberos headers and libraries are not found.\nT   warning: no files found\n"
    assert gaps(hints({}), None, ["a.so"], log=log) == ["Kerberos"]


def test_the_library_of_a_part_that_debian_packages_apart_is_a_feature_if_the_build_names_it(hints):
    binaries = [
        {"Package": "python3-gi", "Source": "bind"},
        {"Package": "python3-gi-cairo", "Source": "bind", "Depends": "python3-gi, libcairo2"},
        {"Package": "libcairo2", "Source": "cairo"},
        {"Package": "libcairo2-dev", "Source": "cairo", "Depends": "libcairo2"},
    ]
    archive = Archive(binaries, [{"Package": "bind", "Build-Depends": "libcairo2-dev"}])
    (library,) = archive.projects([("Bind", "python/python3-gi")])["bind"].libraries
    assert library.development == "libcairo2-dev"
    assert is_feature(library, hints({"meson.build": "dependency('cairo')"}), summarise(()), list)
    assert not is_feature(library, hints({"meson.build": ""}), summarise(()), list)
