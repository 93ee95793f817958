import pytest

from wheelfarm_slave.roots.ended_suites import without_ended_suites

MAIN = "deb http://ftp.xx.debian.org/debian bullseye main\n"
UPDATES = "deb http://ftp.xx.debian.org/debian bullseye-updates main\n"
SECURITY = "deb http://ftp.xx.debian.org/debian-security bullseye-security main\n"
OWN = "deb http://user:secret@mirror.example/own/ bullseye main\n"
NO_SECURITY = (
    "Err:7 http://ftp.xx.debian.org/debian-security bullseye-security/main armhf Packages\n"
    "  404  Not Found [IP: 192.0.2.1 80]\n"
)
NO_RELEASE = "Err:4 http://ftp.xx.debian.org/debian bullseye Release\n  404  Not Found\n"


def test_a_security_suite_that_has_ended_is_left_out_with_a_notice():
    change = without_ended_suites(MAIN + UPDATES + SECURITY, "bullseye", f"Get:1 …\n{NO_SECURITY}")
    assert change.sources == MAIN + UPDATES
    assert change.notices == ["bullseye-security is no longer served, so the roots lack its updates"]


def test_a_release_that_left_the_mirrors_comes_from_debians_archive():
    change = without_ended_suites(MAIN + SECURITY + OWN, "bullseye", NO_RELEASE + NO_SECURITY)
    assert change.sources == (
        "deb [check-valid-until=no] http://archive.debian.org/debian bullseye main\n"
        f"deb [check-valid-until=no] http://archive.debian.org/debian-security bullseye-security main\n{OWN}"
    )
    assert "has left Debian's mirrors" in change.notices[0]
    lacking = NO_SECURITY.replace("ftp.xx", "archive")
    assert "security" not in without_ended_suites(change.sources, "bullseye", lacking).sources


@pytest.mark.parametrize(
    "output",
    [
        "",
        NO_SECURITY.replace("404  Not Found", "503  Service Unavailable"),
        NO_SECURITY + NO_RELEASE.replace("404  Not Found", "Could not connect"),
        "Err:2 http://mirror.example/own bullseye Release\n  404  Not Found\n",
    ],
)
def test_an_outage_or_a_missing_release_costs_no_source(output):
    assert without_ended_suites(MAIN + SECURITY + OWN, "bullseye", output) is None
