"""The probe's lines, among which a wheel's code can write anything."""

from wheelfarm_slave.verify.observations import Ending, Kind, Step
from wheelfarm_slave.verify.observe import read_probe

FIRST, SECOND = Step(Kind.IMPORT, "a"), Step(Kind.EXPLORE, "a.b")


def test_a_library_that_the_loader_never_found_belongs_to_the_step_that_asked():
    lines = [
        "m\tstep\tkind=import\tsubject=a",
        "  7:\tfile=libgone.so.1 [0];  dynamically loaded by x [0]",
        "  7:\tfile=libz.so.1 [0];  needed by x [0]",
        "  7:\tfile=libz.so.1 [0];  generating link map",
        "m\traised\texception=OSError,Exception\tmessage=no = way\tis_deliberate=True",
        "m\tstep\tkind=explore\tsubject=a.b",
    ]
    seen, unfinished = read_probe(lines, "m", [FIRST, SECOND])
    assert (seen[FIRST].missing_libraries, seen[FIRST].error) == (("libgone.so.1",), "OSError: no = way")
    assert (seen[FIRST].is_deliberate, seen[SECOND].ending, unfinished) == (True, Ending.EXITED, SECOND)


def test_made_up_lines_add_no_step_and_no_control_character():
    lines = ["m", "m\tstep", "m\tstep\tkind=import\tsubject=other", "m\tloaded"]
    lines += ["m\tstep\tkind=import\tsubject=a", "m\tnonsense\tending=x", "m\traised\tmessage=\x1b[2Ja"]
    seen, _ = read_probe(lines, "m", [FIRST])
    assert {step: each.error for step, each in seen.items()} == {FIRST: "a"}
