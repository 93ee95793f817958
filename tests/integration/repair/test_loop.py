"""What an order brings to a build: learned and operator's recipes, limits, and requirements to wait for."""

from datetime import UTC, datetime

import pytest

from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import Limits
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason, State
from wheelfarm_slave.building import fake_pi

AS_PI = Recipe(environment={"WHEELFARM_AS_PI": "1"})
YAML = Recipe(debian_packages=("libyaml-dev",))


def tries(builder):
    return builder.slot.log.read_text().count("wheelfarm: Try ")


def test_what_was_learned_builds_on_the_first_try(builder):
    report = builder("missing-header", learned=YAML)
    assert (report.state, report.learned, tries(builder)) == (State.BUILT, YAML, 1)
    assert report.wheels[0].runtime_packages == ("libyaml-0-2",)
    assert any(pin.startswith("libyaml-dev=") for pin in report.debian_packages)


def test_a_package_that_another_brings_is_dropped_without_building_again(builder):
    report = builder("implied-package")
    assert (report.state, report.learned) == (State.BUILT, Recipe(debian_packages=("libbsd-dev",)))
    assert builder.slot.log.read_text().count("wheelfarm: running: ") == 2


def test_features_that_a_build_left_out_are_named(builder):
    assert builder("absent-features").warnings == (
        "It was built without MIXER, WEBP, OPENJPEG: if you need that, add its Debian package in a recipe.",
    )


def test_a_stale_recipe_is_forgotten(builder):
    report = builder("base", learned=Recipe(debian_packages=("no-longer-in-debian",)))
    assert (report.state, report.learned) == (State.BUILT, Recipe())


def test_an_operators_recipe_applies_and_is_not_learned(builder):
    report = builder("several-headers", recipe=YAML)
    assert report.learned == Recipe(debian_packages=("libffi-dev",))


def test_an_operators_unknown_package_is_named(builder):
    diagnosis = builder("base", recipe=Recipe(debian_packages=("no-such-package",))).diagnosis
    assert diagnosis.reason is Reason.MISSING_SYSTEM_PACKAGE
    assert "no-such-package" in diagnosis.summary


def test_a_build_that_runs_out_of_time_is_not_tried_again(builder):
    report = builder("timeout", limits=Limits(timeout=2))
    assert (report.diagnosis.reason, tries(builder)) == (Reason.TIMEOUT, 1)


def test_a_corrupt_sdist_is_not_tried(builder):
    report = builder("base", content=b"\x1f\x8b cut short")
    assert (report.diagnosis.reason, tries(builder)) == (Reason.INCOMPLETE_SDIST, 0)


def test_a_project_is_never_installed_because_a_log_names_it(private_builder, tmp_path):
    private_builder.upstream.add(make_wheel(tmp_path, "stranger"))
    diagnosis = private_builder("unknown-module", period_tools_allowed=False).diagnosis
    assert (diagnosis.reason, diagnosis.subject) == (Reason.MISSING_BUILD_REQUIREMENT, "stranger")
    assert not [request for request in private_builder.upstream.requests if "stranger" in request.path]


def test_a_requirement_with_no_wheel_is_waited_for_and_then_used(private_builder, tmp_path):
    private_builder.upstream.add("tool-1.0.tar.gz")
    report = private_builder("unbuilt-requirement")
    assert (report.state, report.needs) == (State.WAITING, ("tool",))
    private_builder.farm.publish(make_wheel(tmp_path, "tool"))
    assert "tool==1.0" in private_builder("unbuilt-requirement").build_requirements


def test_a_requirement_that_the_farm_could_not_build_ends_the_wait(private_builder):
    private_builder.upstream.add("tool-1.0.tar.gz")
    diagnosis = private_builder("unbuilt-requirement", refused_requirements={"tool": "a cycle"}).diagnosis
    assert (diagnosis.reason, diagnosis.subject) == (Reason.MISSING_BUILD_REQUIREMENT, "tool")
    assert "a cycle" in diagnosis.summary


def test_a_tool_with_no_wheel_comes_from_debian(private_builder):
    private_builder.upstream.add("ninja-1.11.tar.gz")
    report = private_builder("unbuilt-tool")
    assert (report.state, report.learned) == (State.BUILT, Recipe(debian_packages=("ninja-build",)))


def test_the_last_try_has_the_tools_of_the_releases_date(private_builder, tmp_path):
    for version, year in (("1.0", 2023), ("2.0", 2025)):
        wheel = make_wheel(tmp_path, "tool", version)
        private_builder.upstream.add(wheel, uploaded=datetime(year, 1, 1, tzinfo=UTC))
    report = private_builder("period-tools", released=int(datetime(2024, 1, 1, tzinfo=UTC).timestamp()))
    assert (report.state, report.learned) == (State.BUILT, Recipe(period_tools=True))
    assert "tool==1.0" in report.build_requirements


@pytest.mark.parametrize("project", ["needs-a-pi", "reads-the-hardware"])
def test_a_build_that_demands_a_pi_is_shown_one(builder, project):
    report = builder(project)
    assert (report.state, report.learned.as_written(), report.warnings) == (
        State.BUILT,
        AS_PI,
        (fake_pi.WARNING,),
    )


def test_a_build_that_is_shown_a_pi_is_still_held_to_its_limits(builder):
    report = builder("many-processes", recipe=AS_PI, limits=Limits(processes=20, timeout=60))
    assert "limit of processes" in report.diagnosis.summary
