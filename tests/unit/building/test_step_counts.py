import pytest

from wheelfarm_slave.building.step_counts import StepCounter, stage_of


@pytest.mark.parametrize(
    ("lines", "stage"),
    [
        (b"  [1/512] Generating a.c\n  [12/512] Compiling C object a.o\n", "building: step 12 of 512"),
        (b"  [ 45%] Building C object a.o\n", "building: 45%"),
        (b"      Building [=====>          ] 12/45: syn, libc\n", "building: step 12 of 45"),
        (b"  [9/9] Linking libbundled.a\n", "building: past the counted steps"),
        (b"  [100%] Built target bundled\n", "building: past the counted steps"),
        (b"  a.c:1: error: x[1/2] is odd\n", None),
    ],
)
def test_the_last_count_is_the_stage(lines, stage):
    assert stage_of(lines) == stage


def test_the_log_gets_all_but_cargos_bar_however_the_output_is_cut():
    output = (
        b"   Compiling a\n      Building [>   ] 1/2: a\n  \x1b[K   Compiling b\n  [2/2] Linking\nno newline"
    )
    logged, stages = [], []
    counter = StepCounter(logged.append, stages.append)
    for byte in output:
        counter.write(bytes([byte]))
    counter.flush()
    assert b"".join(logged) == b"   Compiling a\n     Compiling b\n  [2/2] Linking\nno newline"
    assert stages == ["building: step 1 of 2", "building: past the counted steps"]
