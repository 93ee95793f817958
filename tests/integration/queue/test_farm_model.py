"""The farm's invariants, under a seeded run of overlapping commands. The `soak` benchmark runs a long one."""

from tests.support.farm_model import Walk


def test_every_command_gets_the_wheel_of_its_own_inputs(upstream, farm, tmp_path):
    counts = Walk(farm, upstream, tmp_path, seed=1).run(180)
    assert counts["delivered"] >= 15 and counts["overlapping"] >= 15
