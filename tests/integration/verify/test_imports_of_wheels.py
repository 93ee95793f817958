"""Importing a wheel's Python modules: a missing part of its own fails it, and missing hardware does not."""

import pytest

from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import Sdist
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.building.errors import NoWheelError
from wheelfarm_slave.verify import installation, observe
from wheelfarm_slave.verify.verdict import Verdict

INIT = "gadget/__init__.py"
ENTRY_POINTS = "gadget-1.0.dist-info/entry_points.txt"


@pytest.mark.parametrize("code", ["from ._motor import speed", "from . import _motor"])
def test_a_missing_module_of_its_own_is_named(prebuilt, code):
    diagnosis = prebuilt.judge({INIT: code}).diagnosis
    assert (diagnosis.reason, diagnosis.subject) == (Reason.IMPORT_ERROR, "gadget._motor")


@pytest.mark.parametrize("files", [{"wires.py": ""}, None], ids=["installed", "unbuilt"])
def test_a_hole_behind_a_dependency_is_found(prebuilt, files):
    code = "from wires import *\nimport wires\nfrom ._motor import speed"
    assert prebuilt.judge({INIT: code}, prebuilt.dependency(files)).diagnosis.subject == "gadget._motor"


def test_python_2_is_refused(prebuilt):
    assert "SyntaxError" in prebuilt.judge({INIT: "print 'hello'"}).failures[0]


@pytest.mark.parametrize(
    "files",
    [
        {INIT: "open('/dev/i2c-1')"},
        {INIT: "raise ImportError('This runs only on a Raspberry Pi')"},
        {INIT: "import os; os.environ['DISPLAY']"},
        {INIT: "import os\nif not os.path.isdir('/sys/bus/w1'): raise LookupError('No sensor')"},
        {INIT: "import pkg_resources"},
        {INIT: "ANSWER = 42", "gadget/java.py": "raise ImportError('Only for Java')"},
        {INIT: "try:\n from ._motor import *\nexcept ImportError:\n pass"},
        {INIT: "import importlib.metadata as m; m.version('gadget')"},
        {INIT: "", "gadget_for_windows.py": "import winreg", "tests/__init__.py": "from . import lost"},
    ],
    ids=lambda files: list(files.values())[-1][:25],
)
def test_a_good_wheel_has_no_warning(prebuilt, files):
    verdict = prebuilt.judge(files)
    assert (verdict.is_unusable, verdict.warnings) == (False, ())


def test_a_declared_dependency_is_no_gap_and_an_undeclared_one_is(prebuilt):
    files = {INIT: "import wires; wires.connect()"}
    assert prebuilt.judge(files, prebuilt.dependency({"wires.py": "connect = int"})) == Verdict()
    assert prebuilt.judge(files, prebuilt.dependency()) == Verdict()
    assert prebuilt.judge(files, "wires; extra == 'wired'") == Verdict()
    assert prebuilt.judge(files, "wires; extra == 'tests'").warnings
    assert ["Python module wires" in each for each in prebuilt.judge(files).warnings] == [True]
    outdated = prebuilt.judge(files, prebuilt.dependency({"wires.py": "pass"}))
    assert ["AttributeError" in each for each in outdated.warnings] == [True]


def test_a_dependency_with_no_wheel_excuses_only_what_it_stops(prebuilt):
    printed = (
        "import ctypes\nctypes.pythonapi.PyRun_SimpleString(b'import wires')\nraise ImportError('no wires')"
    )
    files = {"gadget.py": "import wires", "gadget_b.py": printed, "gadget_c.py": "1 / 0"}
    (warning,) = prebuilt.judge(files, prebuilt.dependency()).warnings
    assert warning.startswith("gadget_c can't be loaded")


def test_a_dependency_that_does_not_arrive_is_a_warning_only_if_an_import_needs_it(prebuilt):
    wires = prebuilt.dependency({"wires.py": "pass"})
    prebuilt.upstream.fail(403, "/files/")
    assert prebuilt.judge({INIT: "ANSWER = 42"}, wires) == Verdict()
    (warning,) = prebuilt.judge({INIT: "import wires"}, wires).warnings
    assert warning.startswith("Some checks could not be made")


def test_progress_moves_on_once_the_dependencies_are_installed(prebuilt):
    prebuilt.judge({INIT: "import wires"}, prebuilt.dependency({"wires.py": "pass"}))
    assert "preparing the Python packages that it needs" in prebuilt.farm.stages
    assert prebuilt.farm.stages[-1] == "loading the wheel on bookworm-x86_64"


def test_a_dependencys_package_from_another_archive_does_not_fail_the_wheel(prebuilt, tmp_path):
    wires = prebuilt.dependency()
    prebuilt.farm.publish(make_wheel(tmp_path, wires, files={"wires.py": "pass"}), ["libvendor-blob1"])
    assert prebuilt.judge({INIT: "import wires"}, wires) == Verdict()


def test_another_project_may_bring_a_module_of_its_package(prebuilt):
    files = {INIT: "from . import sip"}
    assert prebuilt.judge(files, prebuilt.dependency({"gadget/sip.py": "pass"})) == Verdict()
    assert not prebuilt.judge(files, "gadget-sip").is_unusable


@pytest.mark.parametrize(
    "code",
    [
        "from ctypes.util import find_library\nassert find_library('-'.join(['ya' + 'ml', '0']))",
        "import ctypes\nfor n in 7, 2:\n try: lib = ctypes.CDLL('libyaml-%s.so.%d' % (0, n))\n"
        " except OSError: pass\nlib",
        "import cffi\nname = 'libyaml-0' + '.so.2'\ncffi.FFI().dlopen(name)",
    ],
    ids=["find_library", "ctypes", "cffi without a wheel"],
)
def test_a_library_whose_name_is_built_at_run_time_is_found(prebuilt, code):
    verdict = prebuilt.judge({INIT: "", "gadget/core.py": code}, prebuilt.dependency())
    assert verdict == Verdict(("libyaml-0-2",))


def test_a_library_that_debian_lacks_is_a_warning(prebuilt):
    verdict = prebuilt.judge({INIT: "import ctypes; ctypes.CDLL('libvendor-blob.so.1')"})
    assert ["libvendor-blob.so.1" in each for each in verdict.warnings] == [True]


def test_a_check_has_the_dependencies_and_the_recipes_runtime_packages(prebuilt):
    check = "import ctypes, gadget, wires; ctypes.CDLL('libyaml-0.so.2')"
    wires = prebuilt.dependency({"wires.py": "pass"})
    passed = prebuilt.judge({INIT: ""}, wires, check=check, runtime_packages=("libyaml-0-2",))
    assert passed == Verdict(("libyaml-0-2",))
    diagnosis = prebuilt.judge({INIT: ""}, wires, check=check).diagnosis
    assert diagnosis.reason is Reason.IMPORT_ERROR
    assert "check failed: OSError: libyaml-0.so.2" in diagnosis.summary
    with pytest.raises(NoWheelError):
        prebuilt.judge({INIT: ""}, prebuilt.dependency(), check="pass")


def test_debians_package_of_the_project_names_what_is_opened_only_later(prebuilt):
    files = {"usb/__init__.py": "import ctypes\ndef backend(name):\n    return ctypes.CDLL(name)"}
    assert prebuilt.judge(files, project="pyusb") == Verdict(("libusb-1.0-0",))


def test_a_part_of_python_that_debian_packages_apart_is_named(prebuilt):
    assert prebuilt.judge({INIT: "import _gdbm"}) == Verdict(("python3-gdbm",))
    optional = {INIT: "ANSWER = 42", "gadget/store.py": "import ctypes, _gdbm\nctypes.CDLL(_gdbm.name)"}
    assert prebuilt.judge(optional) == Verdict()


TOLERANT_LOADERS = {
    "find_library": "from ctypes.util import find_library\nload = lambda name: find_library(name)",
    "ctypes": "import ctypes\ndef load(name):\n try: return ctypes.CDLL(f'lib{name}.so.2')\n"
    " except OSError: pass",
}


@pytest.mark.parametrize("loader", TOLERANT_LOADERS.values(), ids=TOLERANT_LOADERS)
def test_a_library_that_an_import_does_without_counts_if_the_wheels_own_code_asked(prebuilt, loader):
    files = {INIT: "from .loader import load\nHAS_YAML = load('yaml-0')", "gadget/loader.py": loader}
    assert prebuilt.judge(files) == Verdict(("libyaml-0-2",))
    files[INIT] = "import wires"
    wires = prebuilt.dependency({"wires.py": f"{loader}\nload('yaml-0')"})
    assert prebuilt.judge(files, wires) == Verdict()


OPENS_LATER = "import ctypes.util\nNAMES = {}\nload = lambda: [ctypes.util.find_library(x) for x in NAMES]"


@pytest.mark.parametrize(
    ("project", "names", "packages"),
    [
        ("gadget", ["libyaml-0", "library"], ("libyaml-0-2",)),
        ("gadget-yaml", ["yaml-0", "magic"], ("libyaml-0-2",)),
        ("gadget", ["yaml-0", "magic"], ()),
    ],
    ids=["with its prefix", "named like the project", "ordinary words"],
)
def test_a_library_from_a_table_of_names_is_found(prebuilt, project, names, packages):
    assert prebuilt.judge({INIT: OPENS_LATER.format(names)}, project=project) == Verdict(packages)


def test_a_library_that_debians_package_takes_for_granted_is_named(prebuilt):
    code = OPENS_LATER.format(["pam", "libyaml-0"])
    assert prebuilt.judge({INIT: code}, project="python-pam") == Verdict(("libpam0g",))


def test_an_import_that_searches_the_disk_is_judged_with_the_library_that_is_named_for_it(prebuilt):
    code = (
        "import ctypes, glob\nfound = glob.glob('/usr/lib/*/' + 'libyaml-0' + '.so.?')\n"
        "if not found: raise ImportError('No library was found')\nctypes.CDLL(found[0])"
    )
    assert prebuilt.judge({INIT: code}) == Verdict(("libyaml-0-2",))


def test_an_import_error_that_hides_the_missing_dependency_is_no_gap(prebuilt):
    code = "from importlib.util import *\nif not find_spec('wires'): raise ImportError('failed to import')"
    assert prebuilt.judge({INIT: code}, prebuilt.dependency({"wires.py": "pass"})) == Verdict()
    assert ["failed to import" in each for each in prebuilt.judge({INIT: code}).warnings] == [True]


def test_another_package_that_debians_depends_on_is_named_only_if_an_import_needs_it(prebuilt):
    opens = "import ctypes, glob\nload = lambda name: ctypes.CDLL(name)\n"
    needs = opens + "if not glob.glob('/usr/lib/*/xtables'): raise OSError('No plug-ins')"
    assert prebuilt.judge({INIT: needs}, project="python-iptables") == Verdict(("iptables",))
    assert (
        prebuilt.judge({INIT: opens + "open('/dev/i2c-1')"}, project="python-iptables").runtime_packages == ()
    )


@pytest.mark.parametrize(
    ("names", "packages"),
    [
        (["libusb-1.0.so"], ("libusb-1.0-0", "libusb-1.0-0-dev")),
        (["libusb-1.0.so", "libusb-1.0.so.0"], ("libusb-1.0-0",)),
    ],
)
def test_a_library_that_is_opened_only_without_its_version_needs_the_development_link(
    prebuilt, names, packages
):
    code = f"import ctypes\nload = lambda: [ctypes.CDLL(name) for name in {names}]"
    assert prebuilt.judge({INIT: code}, project="pyusb") == Verdict(packages)


@pytest.mark.parametrize("code", ["from distutils.util import strtobool", "from distutils import sysconfig"])
def test_distutils_comes_from_its_debian_package(prebuilt, code):
    assert prebuilt.judge({INIT: code}) == Verdict(("python3-distutils",))


def test_every_public_module_and_script_is_loaded_and_a_crash_stops_none_of_them(prebuilt):
    files = {
        INIT: "ANSWER = 42",
        "gadget/cli.py": "",
        "gadget/_private.py": "1 / 0",
        "gadget/win32.py": "1 / 0",
    }
    files |= {f"gadget/good{number}.py": "print('noise' * 10**5)" for number in range(12)}
    files |= {
        "gadget/crash/__init__.py": "import ctypes; ctypes.string_at(1)",
        "gadget/crash/inner.py": "",
        "gadget/plot.py": "import matplotlib",
        "gadget/templates/app.py": "{{ name }}",
        "gadget/zone.py": "import platform; platform.linux_distribution()",
        ENTRY_POINTS: "[console_scripts]\ngadget = gadget.cli:main\nextra = gadget.cli:lost [extra]",
    }
    crash, outdated, script = prebuilt.judge(files).warnings
    assert (outdated.code, outdated.split()[0]) == ("import-fails", "gadget.zone")
    assert crash.startswith("gadget.crash can't be loaded") and "SIGSEGV" in crash
    assert (script.code, script.startswith("The command gadget can't")) == ("script-fails", True)


def test_modules_beyond_the_time_budget_are_a_warning(prebuilt, monkeypatch):
    monkeypatch.setattr(observe, "EXPLORING_SECONDS", 0)
    (warning,) = prebuilt.judge({INIT: "ANSWER = 42", "gadget/a.py": "", "gadget/b.py": ""}).warnings
    assert (warning.code, warning.startswith("gadget.a (with 1 other part)")) == ("not-checked", True)


def test_too_many_dependencies_to_install_are_a_warning(prebuilt, monkeypatch):
    monkeypatch.setattr(installation, "MAX_DEPENDENCIES", 1)
    required = [prebuilt.dependency({f"{name}.py": "pass"}) for name in ("wires", "plugs")]
    assert [each.code for each in prebuilt.judge({INIT: "import wires"}, *required).warnings] == [
        "not-checked"
    ]


def test_a_program_that_a_command_cannot_start_without_is_named(prebuilt):
    code = "import shutil, sys\ndef main():\n shutil.which('gawk')\n sys.exit(not shutil.which('m4'))"
    files = {INIT: code, ENTRY_POINTS: "[console_scripts]\ngadget = gadget:main"}
    assert prebuilt.judge(files) == Verdict(("m4",))


def test_what_works_in_upstreams_wheel_is_a_gap_in_ours(prebuilt):
    files = {INIT: "ANSWER = 42", "gadget/plot.py": "import matplotlib", "gadget/b.py": "import setuptools"}
    theirs = prebuilt.pc_wheel(files | {"gadget/plot.py": ""})
    (warning,) = prebuilt.judge(files, pc_wheel=theirs).warnings
    assert warning.startswith("gadget.plot loads on a PC, and not on this device")
    lost = Sdist(theirs.filename, f"{prebuilt.upstream.origin}/files/lost.whl")
    assert [warning.code for warning in prebuilt.judge(files, pc_wheel=lost).warnings] == ["not-checked"]


@pytest.mark.emulated
def test_a_device_is_shown_a_pi_and_compared_with_a_pc(prebuilt):
    files = {
        INIT: "assert 'Raspberry' in open('/proc/device-tree/model').read()",
        "gadget/wide.py": "import sys\nif sys.maxsize < 2**32: raise ImportError('No Raspberry Pi')",
        "gadget/windows_only.py": "1 / 0",
        "gadget/pins.py": "raise RuntimeError('This is no Raspberry Pi 5')",
    }
    (warning,) = prebuilt.judge(files, target=BUILT_IN_TARGETS["bookworm-armv7l"]).warnings
    assert warning.startswith("gadget.wide loads on a PC")
