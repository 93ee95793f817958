import pytest

from wheelfarm_slave.sandbox.profile import Profile, Program, Sample, identify

QEMU = "/usr/libexec/qemu-binfmt/arm-binfmt-P"
MAKE, COMPILER, UNAME = Program("make", False), Program("cc1", False), Program("uname", True)


@pytest.mark.parametrize(
    ("arguments", "program"),
    [
        (["/usr/bin/arm-linux-gnueabihf-as", "-o", "qemu.o"], Program("as", False)),
        ([QEMU, "/usr/bin/uname", "uname", "-m"], UNAME),
        (
            [QEMU, "/usr/bin/python3", "/usr/bin/python3.11", "-I", "/bin/cython"],
            Program("python cython", True),
        ),
        (["python", "-c", "import os"], Program("python -c", False)),
        (["a\nFailed (timeout): b"], Program("a?Failed ?timeout?? b", False)),
    ],
)
def test_a_process_is_named_by_its_program_or_script(arguments, program):
    assert identify(arguments) == program


def test_time_between_samples_goes_to_the_programs_last_seen_running():
    profile = Profile()
    profile.add([Sample((1, 0), MAKE, False, 1, 0), Sample((2, 0), COMPILER, True, 5, 0)])
    profile.add([Sample((1, 0), MAKE, False, 1, 5.5), Sample((3, 0), UNAME, True, 0, 0)])
    profile.add([Sample((1, 0), MAKE, False, 2, 6)])
    profile.end_command()
    profile.add([Sample((1, 0), MAKE, False, 2, 0)])
    assert profile.summary().splitlines() == [
        "processor time of the build: 10.0 s, of which 0.5 s (5%) emulated",
        "  emulated: uname 0.5 s",
        "  native: cc1 5.5 s, make 4.0 s",
    ]
