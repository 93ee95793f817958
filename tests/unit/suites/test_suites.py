"""Finding a project's tests, and what their runs say about its wheel."""

import pytest

from wheelfarm_common.model.suites import Counts
from wheelfarm_slave.suites.finding import describe_suite
from wheelfarm_slave.suites.outcomes import Outcome, Run, conclude
from wheelfarm_slave.suites.running import read_results


def test_the_outermost_folders_of_the_projects_own_tests_are_run():
    members = ["tests/unit/test_a.py", "tests/test_b.py", "src/a/tests/c_test.py", "test.py", "a/testing.c"]
    members += ["vendor/z/tests/test_z.py", "examples/test_it.py", "tests/helper.py"]
    assert describe_suite(members, {}, ()).paths == ("tests", "src/a/tests", "test.py")


def test_declared_dependencies_come_without_pins_and_without_developers_tools():
    texts = {
        "tests/test_a.py": "import yaml, stranger\nfrom mock import patch",
        "pyproject.toml": '[dependency-groups]\ntest = ["pytz==1", {include-group = "b"}]\nb = ["bandit"]',
        "setup.py": "setup(tests_require=['six>=1', 'coverage'])",
        "tox.ini": "[testenv]\ndeps =\n  py38: mock\n  -r other.txt\n  vulture",
        "requirements-dev.txt": "# Tools\nPyYAML==6\nbumpversion\npytest-asyncio\npytest-cov",
        "tests/requirements.txt": "freezegun\nown @ https://code.example/own.zip",
    }
    extras = ["numpy", "hypothesis>6; extra == 'testing'", "sphinx; extra == 'test'", "qt; extra == 'gui'"]
    assert describe_suite(list(texts), texts, extras).projects == (
        *("pytest", "hypothesis", "pytz", "six", "mock", "pyyaml", "pytest-asyncio", "freezegun"),
    )


@pytest.mark.parametrize("text", ["[", "dependency-groups = 1", "[dependency-groups]\ntest = 1", "\0%"])
def test_a_malformed_list_is_passed_over(text):
    texts = dict.fromkeys(("pyproject.toml", "setup.cfg", "tox.ini"), text)
    assert describe_suite([], texts, ()).projects == ("pytest",)


def run(**outcomes):
    return Run(
        {name: Outcome(each.replace("_", "-")) for name, each in outcomes.items()}, {"a": "E  assert 0"}
    )


@pytest.mark.parametrize(
    ("device", "pc", "counts", "codes"),
    [
        (run(a="failed", b="passed"), run(a="passed"), Counts(1, 1, 0, 0), ["tests-fail"]),
        (run(a="failed"), run(a="collected"), Counts(0, 1, 0, 0), ["tests-fail"]),
        (run(a="failed", b="passed"), run(a="failed"), Counts(1, 0, 1, 0), []),
        (run(a="too_slow", b="passed", c="pending", d="skipped"), Run(), Counts(1, 0, 0, 3), []),
        (run(a="failed", b="passed"), None, Counts(1, 0, 0, 1), ["not-checked"]),
        (run(a="failed"), run(a="failed"), Counts(0, 0, 1, 0), ["not-checked"]),
        (Run(last_words="ImportError in conftest"), Run(), None, ["not-checked"]),
    ],
)
def test_only_what_fails_here_and_passes_on_a_pc_counts_against_the_wheel(device, pc, counts, codes):
    result, warnings = conclude("tests", device, pc or Run(), "" if pc else "there is no PC")
    assert (result.counts, [warning.code for warning in warnings]) == (counts, codes)


def test_made_up_lines_are_passed_over():
    lines = ['["a", "pending", ""]', "[1]", "7", "{", '["b", "won", ""]', '["a", "passed", ""]']
    assert read_results(lines).outcomes == {"a": Outcome.PASSED}
