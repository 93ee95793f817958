"""Real installers use a farm over HTTPS with a token, set up as its home page and the manual say."""

import shutil

import pytest
import requests
from bs4 import BeautifulSoup

from tests.support.certificates import make_certificates, shell_block
from tests.support.clients import clients  # noqa: F401
from tests.support.commands import wait_for, wheelfarm
from tests.support.pi_shell import HOST, PiShell, printed_lines
from tests.support.site import new_token, publish, web_process
from tests.support.wheels import make_wheel

PYPROJECT = """\
[project]
name = "device"
version = "1"
requires-python = ">=3.11"
dependencies = []

[tool.poetry]
package-mode = false

[tool.pdm]
distribution = false
"""
ADDING = {
    "pip": "pip install ours",
    "uv": "uv pip install ours",
    "Poetry": "poetry add ours",
    "PDM": "pdm add ours",
}


@pytest.mark.slow
def test_each_installer_logs_in(clients, upstream, farm, environment, tmp_path):  # noqa: F811
    # `merged` is on a page of the farm's that links to upstream, and `unknown` is a redirect to upstream.
    publish(farm, "ours", dependencies=["merged", "unknown"])
    publish(farm, "merged")
    upstream.add(make_wheel(tmp_path, "merged", "2.0"))
    upstream.add(make_wheel(tmp_path, "unknown"))
    token = new_token(farm)
    private = environment | make_certificates(tmp_path / "tls") | {"WHEELFARM_REQUIRE_TOKEN": "true"}
    with web_process(private) as site:
        assert site.url.startswith("https://")
        host = site.url.split("/")[2].replace("127.0.0.1", HOST)
        options = {
            "headers": {"host": host},
            "verify": tmp_path / "tls/authority.crt",
            "auth": ("__token__", token),
        }
        home = requests.get(site.url, **options).text
        log_in = BeautifulSoup(home, "html.parser").select_one("#login code").text
        for installer, adding in ADDING.items():
            pi = PiShell(tmp_path / installer, clients, upstream.url)
            (pi.home / "pyproject.toml").write_text(PYPROJECT)
            shutil.copy(tmp_path / "tls/authority.crt", pi.home)
            set_up = printed_lines(home, "bookworm-x86_64", installer)
            # Only pip needs the pip that takes seconds to put into an environment.
            pi.run("python3 -m venv ~/env" + ("" if installer == "pip" else " --without-pip"))
            activate = "source ~/env/bin/activate\n"
            pi.run(activate + set_up.removeprefix("python3 -m venv ~/env && "))
            if installer == "pip":
                assert "CERTIFICATE_VERIFY_FAILED" in pi.attempt(f"{activate}{adding} --retries 0").stdout
            pi.trust(tmp_path / "tls/authority.crt", shell_block("REQUESTS_CA_BUNDLE"))
            pi.run(f"echo wf_{'0' * 40} | {{ {log_in}; }}")
            if installer == "pip":
                assert pi.attempt(activate + adding).returncode == 1
            pi.run(f"echo {token} | {{ {log_in}; }}")
            pi.run(f"{activate}{adding}\npython -c 'import ours, merged, unknown'")
            assert (pi.home / ".netrc").stat().st_mode & 0o777 == 0o600
            assert pi.run(f"grep -rl {token} ~").split() == [str(pi.home / ".netrc")]
        assert token not in site.process.output()
        assert "Traceback" not in site.process.output()
    assert "unknown" in upstream.page_requests()
    assert not any("authorization" in map(str.lower, request.headers) for request in upstream.requests)


def test_a_renewed_certificate_is_served_without_a_restart(farm, environment, tmp_path):
    def is_served_for(authority):
        try:
            return requests.get(f"{site.url}healthz", verify=authority).ok
        except requests.exceptions.SSLError:
            return False

    with web_process(environment | make_certificates(tmp_path)) as site:
        old = shutil.copy(tmp_path / "authority.crt", tmp_path / "old.crt")
        with pytest.raises(requests.ConnectionError):
            requests.get(site.url.replace("https", "http"))
        (tmp_path / "farm.key").write_text("Half written.")
        wait_for(lambda: "earlier certificate stays in use" in site.process.output())
        assert is_served_for(old)
        make_certificates(tmp_path)
        wait_for(lambda: is_served_for(tmp_path / "authority.crt"), interval=0.3)
        assert "Traceback" not in site.process.output()

    (tmp_path / "farm.key").unlink()
    variables = {"WHEELFARM_TLS_CERTIFICATE": str(tmp_path / "farm.crt"), "WHEELFARM_TLS_KEY": "farm.key"}
    assert "Can't read tls_key" in wheelfarm(environment | variables, "web", status=2, cwd=tmp_path).stderr
