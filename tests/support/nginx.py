"""Real nginx on the shipped site, with only the lines marked EDIT changed."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.commands import free_port, wait_for
from tests.support.site import Site

SITE = Path(__file__).parents[2] / "deploy" / "nginx" / "wheelfarm.conf"


@contextlib.contextmanager
def nginx(folder, export, *, web="127.0.0.1:1", upstream="", tokens=False):
    """Serve an export, with scratch files in `folder`. By default no web process is behind it."""
    folder.mkdir()
    address = f"127.0.0.1:{free_port()}"
    edits = {
        "server 127.0.0.1:8080;": f"server {web};",
        'default "";': f'default "{upstream}";',
        "listen 127.0.0.1:8000;": f"listen {address};",
        "root /srv/wheelfarm;": f'root "{export}";',
        "/var/log/nginx/wheelfarm.log": f'"{folder}/access.log"',
    }
    if tokens:
        edits["# include snippets/wheelfarm-tokens.conf;"] = (
            f'include "{SITE.with_name("wheelfarm-tokens.conf")}";'
        )
    site = SITE.read_text()
    for shipped, edited in edits.items():
        assert site.count(shipped) == 1
        site = site.replace(shipped, edited)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind};\n" for kind in kinds)
    # As root, nginx would hand its workers to a user who can't enter the test's private folder.
    user = "user root;" if os.geteuid() == 0 else ""
    configuration = f"{user} daemon off; pid nginx.pid; events {{}}\nhttp {{\n{scratch}{site}}}\n"
    (folder / "nginx.conf").write_text(configuration)
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "Install nginx."
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_for(lambda: process.poll() is not None or (folder / "nginx.pid").exists())
            assert process.poll() is None
            yield Site(f"http://{address}/")
        finally:
            process.terminate()
