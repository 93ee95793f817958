"""A farm's index as its clients see it, and wheels to put on it."""

import base64
import contextlib
import re
import shutil
import tempfile
import threading
from pathlib import Path
from urllib.parse import urljoin

import requests
import uvicorn
from sqlalchemy import text

from tests.support.commands import running, wait_for
from tests.support.threads import in_background
from tests.support.wheels import make_wheel
from wheelfarm_common.model.addresses import Address
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.db.tokens import add_token
from wheelfarm_master.index.publishing import Build, Candidate, Destination, publish_builds
from wheelfarm_master.operations.importing import Importer
from wheelfarm_master.runtime.live_export import keep_export_current
from wheelfarm_master.web.app import open_site
from wheelfarm_master.web.server import BoundedProtocol, bind

JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"


def new_token(farm, name="device"):
    with farm.database.begin() as connection:
        return add_token(connection, name)


def basic(token, user="__token__"):
    """An Authorization header."""
    return "Basic " + base64.b64encode(f"{user}:{token}".encode()).decode()


class Site:
    def __init__(self, url):
        self.url = url

    def get(self, path, method="GET", **headers):
        """One request, with no redirect followed. Headers are named as in `if_none_match`."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        url = urljoin(self.url, path)
        return requests.request(method, url, headers=headers, allow_redirects=False, timeout=60)

    def page(self, project, index="simple"):
        response = self.get(f"{index}/{project}/", accept=JSON)
        assert response.status_code == 200, f"{response.status_code} {response.text}"
        return response.json()

    def files(self, project, index="simple"):
        """A page's entries by filename, with absolute URLs."""
        base = f"{self.url}{index}/{project}/"
        entries = self.page(project, index)["files"]
        return {entry["filename"]: entry | {"url": urljoin(base, entry["url"])} for entry in entries}

    def yanks(self, project):
        return {filename: entry["yanked"] for filename, entry in self.files(project).items()}


@contextlib.contextmanager
def serving(farm):
    """The site on a thread of this process, which starts sooner than the command does."""
    with bind(Address("127.0.0.1", 0)) as listener, open_site(farm) as site:
        options = {"interface": "asgi3", "lifespan": "off", "ws": "none", "log_config": None}
        server = uvicorn.Server(uvicorn.Config(site, http=BoundedProtocol, **options))
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread.start()
        try:
            yield Site(url)
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def web_process(environment, **options):
    """`wheelfarm web` on a free port. The process is the site's `process`."""
    with running(environment, "web", "--http", "127.0.0.1:0", **options) as process:

        def announcement():
            assert process.poll() is None, process.output()
            return re.search(r"Serving the index at (\S+/)simple/", process.output())

        site = Site(wait_for(announcement)[1])
        site.process = process
        yield site


def kept_current(farm, export):
    return in_background(keep_export_current, farm, export_dir=export)


def publish(farm, name="sample", version="1.0", target=None, **options):
    """Make a wheel and publish it, and return its path in the store. `options` are make_wheel's."""
    with tempfile.TemporaryDirectory() as folder:
        path = make_wheel(folder, name, version, **options)
        Importer(farm).publish(path, path.name, farm.settings.target(target))
        return farm.files.path(hash_file(path))


def rebuild(farm, name="sample", version="1.0", **options):
    """Publish another wheel of a published release, as the master does at the end of a build."""
    target = farm.settings.target()
    release = text("""
        SELECT project_id, releases.id FROM releases JOIN projects ON projects.id = project_id
        WHERE name = :name AND version = :version
    """)
    with tempfile.TemporaryDirectory(dir=farm.files.spool) as folder, farm.database.begin() as connection:
        made = make_wheel(folder, name, version, **options)
        path = Path(shutil.copyfile(made, Path(folder, "upload")))
        checked = check_wheel(path, filename=made.name, project=name, version=version, target=target)
        ids = connection.execute(release, {"name": name, "version": version}).one()
        wheel = Candidate(path, made.name, hash_file(path), checked)
        publish_builds(
            connection,
            farm.files,
            farm.settings,
            [Build(Destination(*ids, name, target), [wheel], from_upstream=False)],
        )
