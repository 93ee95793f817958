import pytest

from tests.support.slots import make_slot
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.building.pip_run import build_variables, job_count
from wheelfarm_slave.building.source import BuildSystem, Source
from wheelfarm_slave.roots.host_binaries import same_source
from wheelfarm_slave.roots.unpacking import Alternative, choose_alternatives, read_alternatives
from wheelfarm_slave.sandbox.root import Root

SCRIPT = """
PRIORITY=20
if [ "$1" = configure ]; then
    update-alternatives --quiet --install /usr/bin/tool tool "/usr/bin/tool-${PRIORITY}" $PRIORITY \\
        --slave /usr/lib/libtool.so libtool /usr/lib/tool/libtool.so || true
    update-alternatives --install /usr/bin/$name $name /usr/bin/other 10
fi
update-alternatives --remove old /usr/bin/old
"""


def test_alternatives_are_read_from_a_script_as_far_as_they_are_plain():
    links = {"/usr/bin/tool": "/usr/bin/tool-20", "/usr/lib/libtool.so": "/usr/lib/tool/libtool.so"}
    assert read_alternatives(SCRIPT) == [Alternative("tool", 20, links)]


def test_the_highest_priority_wins_of_those_that_are_there(tmp_path):
    root = Root(BUILT_IN_TARGETS["bookworm-armv7l"], (tmp_path,))
    (tmp_path / "low").touch()
    (tmp_path / "high").touch()
    priorities = {"/low": 10, "/high": 50, "/absent": 100}
    low, high, absent = (Alternative("blas", rank, {"/blas": path}) for path, rank in priorities.items())
    assert choose_alternatives([absent, high, low], root) == {"blas": high}
    assert choose_alternatives([low, high, absent], root) == {"blas": high}


@pytest.mark.parametrize(
    ("own", "is_same"),
    [
        ("12.2.0-14", True),
        ("12.2.0-14+deb12u1", True),
        ("12.2.0-15", False),
        ("12.2.0-14+rpi1+deb12u1", True),
        ("12.2.0-14+local1", False),
    ],
)
def test_a_cross_compiler_must_come_from_the_same_source(own, is_same):
    assert same_source(own, "12.2.0-14cross1") is is_same


@pytest.mark.parametrize(
    ("memory_mb", "recipe", "jobs"),
    [(8000, {}, 4), (1500, {}, 2), (400, {}, 1), (8000, {"WHEELFARM_JOBS": "1"}, 1)],
)
def test_parallel_jobs_fit_the_slots_cores_and_memory(tmp_path, memory_mb, recipe, jobs):
    slot, source = (
        make_slot(tmp_path, cores=4, memory_mb=memory_mb),
        Source(tmp_path, BuildSystem(), (), "", 0),
    )
    recipe = Recipe(environment=recipe).with_variables_read()
    variables = build_variables(
        BUILT_IN_TARGETS["bookworm-armv7l"], source, recipe, job_count(slot, recipe.options)
    )
    assert (variables["MAKEFLAGS"], variables["CARGO_BUILD_JOBS"]) == (f"-j{jobs}", str(jobs))
