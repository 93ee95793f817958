"""The small decisions of repair and verification: recipes, fallbacks, crates and dependencies."""

import dataclasses
import re
import tomllib
from pathlib import Path

import pytest

import wheelfarm_slave
from wheelfarm_common.diagnosis.rulebook import rules
from wheelfarm_common.model.builds import BuildOrder, Sdist
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.repair.changes import Change, whole_recipe
from wheelfarm_slave.repair.crates import Crate, manifest_for, wanted_crates
from wheelfarm_slave.repair.gaps import fallback_findings
from wheelfarm_slave.repair.outcomes import noticed
from wheelfarm_slave.repair.remedies import changes_for, remedies

SLAVE = Path(wheelfarm_slave.__file__).parent
ERROR = "a.c:1:1: fatal error: a.h: No such file or directory\n"


def whole(operators, learned):
    order = BuildOrder("a", "1.2", BUILT_IN_TARGETS["bookworm-armv7l"], Sdist("", ""), "", recipe=operators)
    return whole_recipe(order, Change.from_recipe(learned))


def test_every_remedy_answers_a_finding():
    code = "".join(path.read_text() for path in SLAVE.rglob("*.py"))
    outside_logs = set(re.findall(r'noticed\(\s*"([\w-]+)"', code))
    assert remedies().keys() <= {rule.name for rule in rules()} | outside_logs


def test_the_table_uses_only_the_fields_of_a_change():
    table = tomllib.loads((SLAVE / "repair/remedies.toml").read_text())
    used = {key for row in table.values() for change in row for key in change}
    assert used <= {field.name for field in dataclasses.fields(Change)}


@pytest.mark.parametrize(
    ("change", "environment"),
    [
        (Change(one_job=True), {"WHEELFARM_JOBS": "1"}),
        (Change(as_pi=True), {"WHEELFARM_AS_PI": "1"}),
        (Change(emulated_only=True), {"WHEELFARM_NATIVE_TOOLS": "0"}),
        (Change(regenerate_cython=True), {"CYTHON_FORCE_REGEN": "1"}),
        (Change(fetch_crates=True), {"CARGO_NET_OFFLINE": "true"}),
        (Change(dropped_flags="-m64"), {"WHEELFARM_DROP_FLAGS": "-m64"}),
        (Change(last_flags="-O1", include_path="/a"), {"WHEELFARM_LAST_FLAGS": "-O1", "CPATH": "/a"}),
        (Change(variables={"WHEELFARM_JOBS": "3"}), {"WHEELFARM_JOBS": "3"}),
        (Change(variables={"WHEELFARM_AS_PI": "0"}), {"WHEELFARM_AS_PI": "0"}),
        (Change(fetch_crates=True, variables={"CARGO_NET_OFFLINE": "1"}), {"CARGO_NET_OFFLINE": "1"}),
    ],
)
def test_a_change_is_stored_as_the_variables_that_older_slaves_read(change, environment):
    assert change.to_recipe() == Recipe(environment=environment)
    assert Change.from_recipe(Recipe(environment=environment)) == change


def test_flags_add_up_and_are_not_repeated():
    common, quiet = Change(c_flags="-fcommon"), Change(c_flags="-w")
    assert common + quiet + common == Change(c_flags="-fcommon -w")


def test_a_learned_flag_keeps_the_optimisation():
    assert whole(Recipe(), Recipe(environment={"CFLAGS": "-w"})).environment["CFLAGS"].startswith("-O2 ")


def test_the_operators_values_win_and_the_version_is_filled_in():
    operators = Recipe(environment={"CFLAGS": "-Os", "MODE": "theirs"})
    learned = Recipe(environment={"CFLAGS": "-w", "MODE": "ours", "VERSION": "{version}"})
    assert whole(operators, learned).environment == {"CFLAGS": "-Os -w", "MODE": "theirs", "VERSION": "1.2"}


@pytest.mark.parametrize(
    ("log", "binaries", "fell_back"),
    [
        (f"building 'a._fast' extension\n{ERROR}", [], True),
        (f"building 'a.one' extension\nbuilding 'a.two' extension\n{ERROR}", ["a/one.abi3.so"], True),
        (f"{ERROR}building 'a._fast' extension\n", ["a/_fast.abi3.so"], False),
        ("sh: 1: cmake: not found\nThe C extension could not be compiled\n", [], True),
        ("sh: 1: git: not found\n", [], False),
        ("copying a/errors.py -> build\n", [], False),
    ],
)
def test_a_fallback_is_an_error_and_a_missing_extension(log, binaries, fell_back):
    assert bool(fallback_findings(log, binaries)) is fell_back


def test_int_lengths_are_answered_with_the_macro():
    (change,) = changes_for(noticed("int-lengths", ""), None)
    assert change.c_flags == "-DPY_SSIZE_T_CLEAN="


def test_a_lock_file_gives_exact_crates_and_nothing_else_reaches_cargo():
    lock = """package = [
        {name = "good", version = "1.2.3", source = "registry+https://elsewhere.example/index"},
        {name = "own", version = "1.0.0"},
        {name = "cloned", version = "1.0.0", source = "git+https://git.example/cloned"},
        {name = 'a", git = "https://git.example', version = "1.0.0", source = "registry+x"},
        7,
    ]"""
    crates = wanted_crates([lock], ['[dependencies]\nignored = "1"'])
    assert list(tomllib.loads(manifest_for(crates))["dependencies"].values()) == [
        {"package": "good", "version": "=1.2.3", "default-features": False, "features": []}
    ]


def test_without_a_lock_file_the_manifests_count():
    manifest = """
        [dependencies]
        renamed = {package = "real", version = "2", features = ["fast", 'x"'], default-features = false}
        local = {path = "../local", version = "1"}
        [target.'cfg(unix)'.build-dependencies]
        cc = "1"
    """
    assert wanted_crates(["not = toml ="], [manifest]) == [
        Crate("cc", "1", (), True),
        Crate("real", "2", ("fast",)),
    ]
