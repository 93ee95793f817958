"""The small decisions of repair and verification: recipes, fallbacks, crates and dependencies."""

import dataclasses
import re
import tomllib
from pathlib import Path

import pytest

import wheelfarm_slave
from wheelfarm_common.diagnosis.rulebook import rules
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.builds import BuildOrder, Sdist
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.repair.changes import whole_recipe
from wheelfarm_slave.repair.crates import Crate, manifest_for, wanted_crates
from wheelfarm_slave.repair.gaps import fallback_findings
from wheelfarm_slave.repair.propose import load_table, remedies
from wheelfarm_slave.repair.tries import failure_in

SLAVE = Path(wheelfarm_slave.__file__).parent
ERROR = "a.c:1:1: fatal error: a.h: No such file or directory\n"


def whole(operators, learned):
    order = BuildOrder("a", "1.2", BUILT_IN_TARGETS["bookworm-armv7l"], Sdist("", ""), "", recipe=operators)
    return whole_recipe(order, learned)


def test_every_remedy_answers_a_finding():
    code = "".join(path.read_text() for path in SLAVE.rglob("*.py"))
    outside_logs = set(re.findall(r'noticed\(\s*"([\w-]+)"', code))
    assert load_table("remedies").keys() <= {rule.name for rule in rules()} | outside_logs


def test_every_change_in_the_table_is_a_recipe_with_known_keys():
    for name, row in load_table("remedies").items():
        assert all(remedies(name)), name
        for change in row:
            assert change.keys() <= {field.name for field in dataclasses.fields(Recipe)}
            assert change.get("options", {}).keys() <= vars(BuildOptions()).keys()


@pytest.mark.parametrize(
    ("options", "environment"),
    [
        (BuildOptions(jobs=3), {"WHEELFARM_JOBS": "3"}),
        (BuildOptions(as_pi=True), {"WHEELFARM_AS_PI": "1"}),
        (BuildOptions(as_pi=False), {"WHEELFARM_AS_PI": "0"}),
        (BuildOptions(native_tools=False), {"WHEELFARM_NATIVE_TOOLS": "0"}),
        (BuildOptions(lenient_patch=True), {"WHEELFARM_LENIENT_PATCH": "1"}),
        (BuildOptions(dropped_flags=("-m64", "-msse*")), {"WHEELFARM_DROP_FLAGS": "-m64 -msse*"}),
        (BuildOptions(last_flags=("-O1 -g",)), {"WHEELFARM_LAST_FLAGS": "-O1 -g"}),
    ],
)
def test_a_recipes_variables_become_options_and_are_shown_as_they_were_written(options, environment):
    assert Recipe(environment=environment).with_variables_read() == Recipe(options=options)
    assert Recipe(options=options).as_written() == Recipe(environment=environment)


def test_every_option_is_stored():
    options = BuildOptions(links={"a": "b"}, meson_options=("-Da=1",), newer_libraries={"liba-dev": "trixie"})
    assert from_json(Recipe, to_json(Recipe(options=options))).options == options


def test_flags_add_up_and_are_not_repeated():
    common, quiet = BuildOptions(c_flags=("-fcommon",)), BuildOptions(c_flags=("-w",))
    assert (common | quiet | common).c_flags == ("-fcommon", "-w")


def test_a_learned_flag_leaves_pythons_own_flags_alone():
    assert "CFLAGS" not in whole(Recipe(), Recipe(options=BuildOptions(c_flags=("-w",)))).environment


def test_the_operators_values_win_and_the_version_is_filled_in():
    operators = Recipe(environment={"MODE": "theirs", "WHEELFARM_AS_PI": "0"}).with_variables_read()
    learned = Recipe(environment={"MODE": "ours", "VERSION": "{version}"}, options=BuildOptions(as_pi=True))
    recipe = whole(operators, learned)
    assert (recipe.environment, recipe.options.as_pi) == ({"MODE": "theirs", "VERSION": "1.2"}, False)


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


@pytest.mark.parametrize(
    ("missing", "members", "rules"),
    [
        ("shapes.pxd", ["a.pyx"], ["missing-cython-file"]),
        ("shapes.pxd", ["a/a.pyx", "a/shapes.pxd"], ["cython-3"]),
        ("python_string.pxd", ["a.pyx"], ["cython-3"]),
    ],
)
def test_a_cython_file_that_the_sdist_lacks_is_not_blamed_on_cythons_version(missing, members, rules):
    log = f"Error compiling Cython file:\na.pyx:4:8: '{missing}' not found"
    names = [finding.rule.name for finding in failure_in(log, "a", members).findings]
    assert [name for name in names if "cython" in name] == rules


def test_int_lengths_are_answered_with_the_macro():
    (change,) = remedies("int-lengths")
    assert change.options.c_flags == ("-DPY_SSIZE_T_CLEAN=",)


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
