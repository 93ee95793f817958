"""What goes into a snapshot, with the real git."""

import base64
import gzip
import hashlib
import itertools
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.repositories import commit, git, pyproject, write_files
from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.manifests.locations import parse_location
from wheelfarm_master.own_sources.selection import MAX_SNAPSHOT_BYTES
from wheelfarm_master.own_sources.taking import take_snapshot

STATIC = {"pyproject.toml": pyproject("driver"), "driver.py": ""}
COMPUTED = {"pyproject.toml": '[project]\nname = "driver"\ndynamic = ["version"]', "driver.py": ""}


@pytest.fixture
def take(tmp_path):
    numbers = itertools.count()

    def take(location, **options):
        scratch = tmp_path / f"scratch-{next(numbers)}"
        scratch.mkdir()
        return take_snapshot(parse_location(str(location), [tmp_path])[0], scratch, **options)

    return take


def names(taken):
    with tarfile.open(taken.path) as archive:
        return sorted(name.removeprefix("source/") for name in archive.getnames())


def unpacked(taken):
    with tarfile.open(taken.path) as archive:
        archive.extractall(taken.path.parent)
    return taken.path.parent / "source"


def state_of(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


@pytest.mark.parametrize("is_repository", [True, False])
def test_ignored_files_and_leftovers_stay_out_and_the_folder_is_not_written(take, tmp_path, is_repository):
    folder = write_files(tmp_path / "my driver", STATIC | {".gitignore": ".env\n*.log\n!keep.log"})
    if is_repository:
        commit(folder, {"gone.py": ""})
        (folder / "gone.py").unlink()
    unwanted = [
        ".env",
        "a/b.log",
        "env/pyvenv.cfg",
        "env/bin/pip",
        "build/lib.linux/x.so",
        "a.egg-info/x",
        "out/x",
    ]
    write_files(folder, dict.fromkeys([*unwanted, "keep.log", "new café.c", "build/make.py"], ""))
    os.mkfifo(folder / "pipe")
    before = state_of(folder)
    taken = take(folder, left_out=[folder / "out"])
    assert names(taken) == [
        ".gitignore",
        "build/make.py",
        "driver.py",
        "keep.log",
        "new café.c",
        "pyproject.toml",
    ]
    assert state_of(folder) == before


def test_only_content_and_the_executable_bit_make_a_change(take, tmp_path):
    folder = write_files(tmp_path / "driver", STATIC)
    first = take(folder).snapshot
    commit(shutil.copytree(folder, tmp_path / "copy" / "driver", copy_function=shutil.copyfile), {})
    assert take(tmp_path / "copy" / "driver").snapshot == first
    (folder / "driver.py").chmod(0o755)
    assert take(folder).snapshot.fingerprint != first.fingerprint


def test_a_folder_that_its_repository_ignores_is_taken_as_a_plain_one(take, tmp_path):
    commit(tmp_path / "outer", {".gitignore": "vendor/"})
    assert names(take(write_files(tmp_path / "outer/vendor/driver", STATIC))) == [
        "driver.py",
        "pyproject.toml",
    ]


def test_a_link_brings_its_file_from_the_repository_and_never_from_outside(take, tmp_path):
    commit(
        tmp_path / "all",
        {f"driver/{name}": text for name, text in STATIC.items()} | {"README": "Hi", "x": ""},
    )
    (tmp_path / "all/driver/README").symlink_to("../README")
    taken = take(tmp_path / "all/driver")
    assert names(taken) == ["README", "driver/README", "driver/driver.py", "driver/pyproject.toml"]
    assert (unpacked(taken) / taken.snapshot.subdirectory / "README").read_text() == "Hi"
    for target in (write_files(tmp_path, {"key": "secret"}) / "key", "../.git/config"):
        (tmp_path / "all/driver/table").symlink_to(target)
        with pytest.raises(FarmError, match="driver/table links to outside"):
            take(tmp_path / "all/driver")
        (tmp_path / "all/driver/table").unlink()


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_link_brings_an_ignored_folder_but_no_environment_and_no_other_ignored_file(
    take, tmp_path, is_repository
):
    folder = write_files(tmp_path / "driver", STATIC | {".gitignore": "made/\n*.key", "web/page": ""})
    if is_repository:
        commit(folder, {})
    write_files(tmp_path, {"driver/made/app.js": "", "driver/web/a.key": "", "env/pyvenv.cfg": ""})
    for name, target in {"static": "made", "pages": "web", ".venv": "../env", "gone": "/absent"}.items():
        (folder / name).symlink_to(target)
    assert set(names(take(folder))) == {*STATIC, ".gitignore", "made/app.js", "pages", "static", "web/page"}


def backend(name, more=""):
    return {"pyproject.toml": pyproject("driver", more=f'[build-system]\nbuild-backend = "{name}"\n{more}')}


MODULES = ["driver/api_pb2.py", "driver/gen/more.py"]
IGNORED = [
    *(*MODULES, "driver/web/app.js", "driver/keys.json", "driver/.env", "driver/fast.c", "gen/parser.c"),
    *("driver/fast.cpython-311-x86_64-linux-gnu.so", "scratch.py", "data/big.js", "tests/logins.py"),
]


@pytest.mark.parametrize(
    ("settings", "packed"),
    [
        (STATIC, MODULES),
        (
            backend("setuptools.build_meta", '[tool.setuptools.package-data]\n"*" = ["**/*.js"]'),
            [*MODULES, "driver/web/app.js"],
        ),
        (
            {"setup.py": "setup(package_data={'driver': ['web/*']}, ext_modules=[E('a', ['gen/parser.c'])])"},
            [*MODULES, "driver/web/app.js", "gen/parser.c"],
        ),
        ({"setup.cfg": "[options.package_data]\ndriver = *.js, *.css"}, [*MODULES, "driver/web/app.js"]),
        (STATIC | {"MANIFEST.in": "graft driver\nglobal-exclude *.json"}, [*MODULES, "driver/web/app.js"]),
        (
            {"setup.py": "def below(top): return os.walk(top)\nNAME = 'driver'\nbelow(HERE / NAME / 'web')"},
            [*MODULES, "driver/web/app.js"],
        ),
        (
            {"setup.py": "os.listdir(os.path.join(HERE, 'driver'))"},
            [*MODULES, "driver/keys.json", "driver/web/app.js"],
        ),
        ({"setup.py": "glob('driver/web/*'), rmtree('data')"}, [*MODULES, "driver/web/app.js"]),
        (
            backend("mesonpy") | {"driver/meson.build": "install_subdir('web', install_dir: 'driver')"},
            [*MODULES, "driver/web/app.js"],
        ),
        (
            backend("scikit_build_core.build")
            | {"CMakeLists.txt": "file(GLOB C ${A}/gen/*.c) install(DIRECTORY driver/web TYPE DATA)"},
            ["driver/web/app.js", "gen/parser.c"],
        ),
        (
            backend("hatchling.build") | {"hatch_build.py": "data['artifacts'].append('driver/web/*.js')"},
            ["driver/web/app.js"],
        ),
        (
            backend("hatchling.build") | {"hatch.toml": "build.ignore-vcs = true", "data/fetch.py": ""},
            [*MODULES, "driver/keys.json", "driver/web/app.js"],
        ),
        (STATIC | {"build.py": "open('driver/keys.json')"}, MODULES),
        (
            backend("poetry.core.masonry.api", '[tool.poetry.build]\nscript = "b.py"')
            | {"b.py": "'gen/*.c'"},
            ["gen/parser.c"],
        ),
        (backend("flit_core.buildapi"), [*MODULES, "driver/keys.json", "driver/web/app.js"]),
        (backend("hatchling.build", '[tool.hatch.build]\ninclude = ["driver"]'), []),
        (backend("hatchling.build", '[tool.hatch.build]\nartifacts = ["*_pb2.py"]'), ["driver/api_pb2.py"]),
        (
            backend(
                "poetry.core.masonry.api",
                '[tool.poetry]\npackages = [{include = "driver"}]\ninclude = ["driver/web"]',
            ),
            ["driver/web/app.js"],
        ),
    ],
)
def test_an_ignored_file_is_taken_only_if_the_backend_would_pack_it(take, tmp_path, settings, packed):
    tracked = dict.fromkeys(["driver/__init__.py", "driver/fast.pyx", "tests/test_it.py"], "")
    commit(tmp_path / "driver", settings | tracked | {".gitignore": "\n".join(IGNORED)})
    taken = take(write_files(tmp_path / "driver", dict.fromkeys(IGNORED, "")))
    assert set(names(taken)) & set(IGNORED) == set(packed)


def test_hatchling_gets_a_file_that_only_an_inner_gitignore_names(take, tmp_path):
    rules = {".gitignore": "/driver/local.py", "driver/gen/.gitignore": "*.py", "driver/__init__.py": ""}
    commit(tmp_path / "driver", backend("hatchling.build") | rules)
    taken = take(write_files(tmp_path / "driver", {"driver/gen/api.py": "", "driver/local.py": ""}))
    assert set(names(taken)) == {*rules, "pyproject.toml", "driver/gen/api.py"}


@pytest.mark.parametrize("is_repository", [True, False])
def test_an_untracked_file_of_logins_stays_here_although_nothing_ignores_it(take, tmp_path, is_repository):
    folder = write_files(tmp_path / "driver", STATIC | {"lib/__init__.py": ""})
    if is_repository:
        commit(folder, {})
    write_files(folder, dict.fromkeys([".env", ".env.local", "lib/.env"], "TOKEN=secret"))
    assert names(take(folder)) == ["driver.py", "lib/__init__.py", "pyproject.toml"]
    with pytest.raises(FarmError, match=r"settings pack lib/\.env"):
        take(write_files(folder, {"MANIFEST.in": "include lib/.env"}))


@pytest.mark.parametrize("is_tracked", [True, False])
def test_a_folder_that_cant_be_read_is_named(tmp_path, is_tracked):
    folder = write_files(tmp_path / "driver", STATIC | {"tables/one": ""})
    if is_tracked:
        commit(folder, {})
    (folder / "tables").chmod(0)
    program = (
        "import sys, pathlib; from wheelfarm_master.own_sources.selection import select_files;"
        "select_files(*map(pathlib.Path, sys.argv[1:]))"
    )
    # In a user namespace without a mapping, even root is held to a folder's permissions.
    command = ["unshare", "--user", sys.executable, "-c", program, folder, folder, tmp_path]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    (folder / "tables").chmod(0o700)
    assert "could not open directory 'tables/'" in said


def test_another_users_checkout_is_taken(take, tmp_path, monkeypatch):
    commit(tmp_path / "driver", COMPUTED, "v1")
    with monkeypatch.context() as patch:
        # git's own switch for this case, since only root could give the folder away.
        patch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        patch.setattr(os, "geteuid", lambda: -1)
        taken = take(tmp_path / "driver")
    assert git(unpacked(taken), "describe", "--dirty") == "v1"


def test_git_answers_in_the_snapshot_as_in_the_folder(take, tmp_path):
    top = tmp_path / "all"
    commit(
        top, {f"driver/{name}": text for name, text in COMPUTED.items()} | {"driver/old": "secret"}, "v1.0"
    )
    (top / "driver/old").unlink()
    commit(top, {"other/large": "x"})
    git(top, "remote", "add", "origin", "https://me:secret@code.example/all")
    clean = take(top / "driver")
    assert git(unpacked(clean), "describe", "--dirty") == git(top, "describe", "--dirty")
    assert git(unpacked(clean) / "driver", "ls-files").split() == ["driver.py", "pyproject.toml"]
    assert "secret" not in git(unpacked(clean), "cat-file", "--batch", "--batch-all-objects")
    assert "secret" not in git(unpacked(clean), "config", "--local", "--list")
    assert take(top / "driver").snapshot == clean.snapshot
    commit(top, {"other/large": "y"})
    assert take(top / "driver").snapshot.fingerprint == clean.snapshot.fingerprint
    (top / "driver/driver.py").write_text("edited")
    assert git(unpacked(take(top / "driver")), "describe", "--dirty").endswith("-dirty")


def test_a_tracked_file_that_is_left_out_does_not_make_the_version_dirty(take, tmp_path):
    top = write_files(tmp_path / "driver", COMPUTED | {"pins.lock": "", "wheels/README": ""})
    (top / "outside").symlink_to(tmp_path / "elsewhere")
    commit(top, {}, "v1.0")
    outputs = [top / "pins.lock", top / "wheels"]
    assert git(unpacked(take(top, left_out=outputs)), "describe", "--dirty") == "v1.0"
    (top / "driver.py").unlink()
    assert git(unpacked(take(top, left_out=outputs)), "describe", "--dirty") == "v1.0-dirty"


def with_lfs(top):
    git(top, "lfs", "install", "--local")
    commit(top, {".gitattributes": "*.bin filter=lfs -text", "model.bin": "weights"}, "v1.0")
    os.utime(top / "model.bin", (1, 1))


def with_autocrlf(top):
    git(top, "config", "core.autocrlf", "true")
    commit(top, {"notes.txt": "one\r\ntwo\r\n"}, "v1.0")


def without_file_modes(top):
    commit(top, {}, "v1.0")
    git(top, "config", "core.fileMode", "false")
    (top / "driver.py").chmod(0o755)


@pytest.mark.parametrize("prepare", [with_lfs, with_autocrlf, without_file_modes])
def test_a_clean_commit_stays_clean_whatever_gits_settings(take, tmp_path, monkeypatch, prepare):
    # The sandbox has none of this machine's settings, such as the filter of LFS.
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    commit(top := tmp_path / "driver", COMPUTED)
    prepare(top)
    assert git(unpacked(take(top)), "describe", "--dirty") == "v1.0"
    write_files(top, {"driver.py": "edited"})
    assert git(unpacked(take(top)), "describe", "--dirty") == "v1.0-dirty"


def test_a_file_in_lfs_is_taken_whole_or_named(take, tmp_path):
    # git-lfs can't fetch from there, as it can't from another user's repository.
    commit(top := tmp_path / "driver", COMPUTED | {".lfsconfig": f"[lfs]\nurl = file://{tmp_path}/absent"})
    with_lfs(top)
    cloned = unpacked(take(f"git+file://{top}"))
    assert (cloned / "model.bin").read_text() == "weights" and not git(cloned, "status", "--porcelain")
    write_files(top, {"model.bin": "other weights"})
    assert git(unpacked(take(top)), "describe", "--dirty") == "v1.0-dirty"
    write_files(top, {"model.bin": git(top, "show", "HEAD:model.bin")})
    with pytest.raises(FarmError, match=r"model\.bin is only a pointer"):
        take(top)


def test_git_lists_a_submodules_files_and_an_empty_one_is_named(take, tmp_path):
    commit(tmp_path / "tables", {"one.dat": ""})
    commit(top := tmp_path / "all", {f"driver/{name}": text for name, text in COMPUTED.items()})
    git(top, "submodule", "add", "../tables", "driver/tables")
    commit(top, {}, "v1")
    copy = unpacked(take(top / "driver"))
    assert "tables/one.dat" in git(copy / "driver", "ls-files", "--recurse-submodules")
    assert git(copy, "describe", "--dirty") == "v1"
    write_files(top, {"driver/tables/one.dat": "edited"})
    assert git(unpacked(take(top / "driver")), "describe", "--dirty") == "v1-dirty"
    git(top, "submodule", "deinit", "--force", "--all")
    with pytest.raises(FarmError, match="The submodule tables is empty"):
        take(top / "driver")


def test_no_program_that_a_folders_git_configuration_names_is_run(take, tmp_path):
    commit(tmp_path / "driver", COMPUTED | {".gitattributes": "* filter=mine"})
    for key in ("core.fsmonitor", "filter.mine.clean"):
        git(tmp_path / "driver", "config", key, f"touch {tmp_path}/ran #")
    (tmp_path / "driver/driver.py").touch()
    take(tmp_path / "driver")
    assert not (tmp_path / "ran").exists()


def test_a_ref_is_checked_out_with_its_submodules(take, tmp_path):
    commit(tmp_path / "vendored", {"lib.c": ""})
    top = tmp_path / "all"
    commit(top, {f"driver/{name}": text for name, text in STATIC.items()})
    git(top, "submodule", "add", "../vendored", "driver/vendored")
    tagged = commit(top, {}, "v1")
    git(top, "branch", "release/1")
    commit(top, {"driver/later.py": ""})
    for ref in ("v1", "release/1", tagged, tagged[:9]):
        taken = take(f"git+file://{top}@{ref}#subdirectory=driver")
        assert taken.snapshot.filename == f"git+file://{top}@{tagged}#subdirectory=driver"
        assert names(taken) == [
            ".gitmodules",
            "driver/driver.py",
            "driver/pyproject.toml",
            "driver/vendored/lib.c",
        ]
    assert "driver/vendored/lib.c" in names(take(top / "driver"))
    with pytest.raises(FarmError, match=r"git can't fetch .*@v2: .*v2"):
        take(f"git+file://{top}@v2")


def test_too_large_a_folder_is_refused_with_its_largest_parts(take, tmp_path):
    folder = write_files(tmp_path / "driver", STATIC | {"data/a/one": "", "models/two": ""})
    os.truncate(folder / "data/a/one", MAX_SNAPSHOT_BYTES)
    os.truncate(folder / "models/two", 2**20)
    with pytest.raises(
        FarmError, match=r"513 MiB, and the limit is 512 MiB.* data/ \(512 MiB\), models/ \(1.0"
    ):
        take(folder)
    assert not list(tmp_path.glob("scratch-*/snapshot"))


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_an_archive_is_kept_as_it_is_and_read_without_its_code(take, tmp_path, kind):
    files = {"setup.py": "raise SystemExit", "PKG-INFO": "Metadata-Version: 2.1\nName: Driver\nVersion: 1.0"}
    write_files(tmp_path / "tree/driver-1.0", files)
    path = shutil.make_archive(tmp_path / "any name", kind, tmp_path / "tree")
    with open(path, "rb") as file:  # noqa: PTH123
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    taken = take(path, allowed=[f"sha256:{sha256}"])
    assert (taken.snapshot.sha256, taken.declaration.metadata.name) == (sha256, "Driver")
    with pytest.raises(FarmError, match="is not one that the line allows"):
        take(path, allowed=["sha256:00"])
    os.truncate(path, 100)
    with pytest.raises(FarmError, match="not a whole tar or zip archive"):
        take(path)


def test_an_archive_has_the_limits_of_an_sdist(take, tmp_path, monkeypatch):
    header = tarfile.TarInfo("header")
    header.type, header.size = tarfile.XHDTYPE, 600 * 2**20
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(header.tobuf(tarfile.USTAR_FORMAT)))
    with pytest.raises(FarmError, match="a header of more than"):
        take(tmp_path / "a.tar.gz")
    monkeypatch.setattr("wheelfarm_common.wheels.source_archives.MAX_MEMBERS", 100)
    header.type, header.size = tarfile.DIRTYPE, 0
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(header.tobuf(tarfile.USTAR_FORMAT) * 101))
    with pytest.raises(FarmError, match="more than 100 members"):
        take(tmp_path / "a.tar.gz")


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("./absent", "no such file or folder"),
        ("./driver/empty", "has no pyproject.toml"),
        ("./driver#subdirectory=empty", "has no pyproject.toml"),
        ("./driver/a-1-py3-none-any.whl", "wheelfarm import"),
    ],
)
def test_what_is_no_project_is_refused(take, tmp_path, location, cause):
    write_files(tmp_path / "driver", STATIC | {"empty/x": "", "a-1-py3-none-any.whl": ""})
    with pytest.raises(FarmError, match=cause):
        take(location)


class _WithLogin(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:a/b#secret').decode()}":
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="code"')
        return self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The host and port of a server that wants a login, with a repository and an archive."""
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
    commit(tmp_path / "driver", COMPUTED, "v1")
    git(tmp_path / "driver", "update-server-info")
    git(tmp_path / "driver", "archive", "--prefix=driver/", "-o", tmp_path / "driver.tar.gz", "v1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_WithLogin, directory=tmp_path)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.mark.parametrize("login", ["me:a/b#secret", "me:a%2Fb%23secret", "me:${TOKEN}"])
@pytest.mark.parametrize("url", ["git+http://{}@{}/driver/.git@v1", "http://{}@{}/driver.tar.gz"])
def test_a_login_is_used_and_is_then_in_no_file_or_message(take, server, tmp_path, monkeypatch, login, url):
    monkeypatch.setenv("TOKEN", "a/b#secret")
    taken = take(url.format(login, server))
    assert taken.declaration.name == "driver" and "secret" not in repr(taken)
    assert not [
        path for path in tmp_path.glob("scratch-*/**/*") if path.is_file() and b"secret" in path.read_bytes()
    ]
    with pytest.raises(FarmError) as raised:
        take(url.format(login, server).replace("/driver", "/absent"))
    assert "secret" not in str(raised.value)
