from dataclasses import replace

from wheelfarm_common.model.states import State
from wheelfarm_master.cli import progress
from wheelfarm_master.queue.job_types import Kind
from wheelfarm_master.queue.results import JobResult

JOB = JobResult(1, "a", "1", "t", State.BUILDING, slave="pi", stage="building", last_build_seconds=90)


def test_a_job_that_builds_nothing_is_not_shown_as_building(capsys):
    progress.JobLines().show(
        [
            replace(JOB, kind=Kind.EXAMINE, stage=None),
            replace(JOB, job_id=2, name="", version="", kind=Kind.METADATA, stage=None),
        ]
    )
    assert capsys.readouterr().err.splitlines() == [
        "a 1 t: examining on pi",
        "a source t: reading metadata on pi",
    ]


def test_a_pipe_gets_each_stage_and_a_count_now_and_then(capsys, monkeypatch):
    lines = progress.JobLines()
    for stage in ("building", "building: 1%", "building: 2%", "verifying", "building: 3%"):
        lines.show([replace(JOB, stage=stage)])
    monkeypatch.setattr(progress, "_COUNT_SECONDS", 0)
    for _ in range(2):
        lines.show([replace(JOB, stage="building: 4%")])
    first, *later = capsys.readouterr().err.splitlines()
    assert first.startswith("a 1 t: building on pi (building), last build took 1")
    assert [line.partition(" on pi ")[2] for line in later] == [
        "(verifying)",
        "(building: 3%)",
        "(building: 4%)",
    ]
