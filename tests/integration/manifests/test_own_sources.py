"""Folders, archives and git refs through `build`, with a slave that answers as planned."""

import shutil
import tarfile
from datetime import timedelta

from sqlalchemy import text

from tests.support.commands import wait_for
from tests.support.repositories import commit, pyproject, write_files
from tests.support.wheels import make_wheel
from wheelfarm_common.model.states import Reason

pytest_plugins = ["tests.support.workshop"]


def project(folder, *fields, **more):
    return write_files(folder, {"pyproject.toml": pyproject(*fields, **more), "code.py": ""})


def filenames(run):
    return [wheel for result in run.results for wheel in result["wheels"]]


def test_only_a_changed_folder_is_built_again_and_it_gets_the_next_tag(workshop, tmp_path):
    folder = project(tmp_path / "driver", "Driver")
    workshop.plan("driver")
    workshop.wheel("driver", "99.0")
    arguments = ["build", folder, "--json", "--out", folder / "wheels", "--lock", folder / "pins.txt"]
    first = workshop.run(*arguments)
    assert (first.status, filenames(first)) == (0, ["driver-1.0-py3-none-any.whl"])
    assert "driver is now a private name" in first.stderr
    assert filenames(workshop.run(*arguments)) == filenames(first)
    assert workshop.run("build", "driver", "--json").states == ["driver 1.0 built"]
    # A later command is not told which file is the lock.
    assert workshop.run("build", folder).status == 0
    assert len(workshop.built) == 1

    write_files(folder, {"code.py": "changed"})
    workshop.plan("driver", files={"code.py": "changed"})
    assert workshop.run(*arguments, "--dry-run").states == ["driver 1.0 queued"]
    assert filenames(workshop.run("build", "driver", "--json")) == filenames(first)
    assert filenames(workshop.run(*arguments)) == ["driver-1.0-1-py3-none-any.whl"]
    assert workshop.upstream.page_requests() == []


def test_a_mended_source_is_built_again_and_every_target_follows_a_change(workshop, tmp_path):
    folder = project(tmp_path / "driver", "driver")
    workshop.plan("driver", fails=Reason.COMPILE_ERROR)
    both = ["--target", "bookworm-armv7l", "--target", "bookworm-x86_64", "--json"]
    assert workshop.run("build", folder, *both).states == ["driver 1.0 compile-error"] * 2
    write_files(folder, {"code.py": "mended"})
    workshop.plan("driver")
    assert workshop.run("build", folder, "--json").states == ["driver 1.0 built"]
    assert workshop.run("build", folder, *both).states == ["driver 1.0 built"] * 2
    assert len(workshop.built) == 4


def test_a_fork_replaces_the_farms_build_of_upstreams_release(workshop, tmp_path):
    workshop.sdist("lib")
    assert workshop.run("build", "lib").status == 0
    workshop.plan("lib", files={"lib.py": "forked"})
    run = workshop.run("build", project(tmp_path / "fork", "lib"), "--json")
    assert filenames(run) == ["lib-1.0-1-py3-none-any.whl"]


def test_the_snapshot_outlives_its_folder_and_pruning(workshop, farm, tmp_path, monkeypatch):
    monkeypatch.setattr("wheelfarm_master.operations.pruning.STORE_GRACE", timedelta())
    workshop.plan("driver")
    workshop.run("build", project(tmp_path / "driver", "driver"))
    shutil.rmtree(tmp_path / "driver")
    workshop.run("prune", "--days", "0")
    workshop.run("requeue", "driver")
    wait_for(lambda: len(workshop.orders) == 2)
    with (
        farm.files.open(workshop.orders[1].sdist.snapshot.sha256) as blob,
        tarfile.open(fileobj=blob) as archive,
    ):
        assert archive.getnames() == ["source/code.py", "source/pyproject.toml"]


def test_dependencies_are_followed_to_paths_and_git_and_never_to_a_stranger(workshop, farm, tmp_path):
    repository = tmp_path / "libraries"
    sibling = '[tool.uv.sources]\nbase = { path = "../base" }'
    files = {
        "lib/pyproject.toml": pyproject("lib", "1.0", "base", more=sibling),
        "base/pyproject.toml": pyproject("base"),
    }
    commit(repository, files, "v1")
    url = f"git+file://{repository}@v1#subdirectory=lib"
    unused = f'optional-dependencies.dev = ["tool @ git+file://{tmp_path}/absent"]'
    app = project(tmp_path / "app", "app", "1.0", f"lib @ {url}", "six", more=unused)
    workshop.plan("app", "1.0", "lib", "six")
    workshop.plan("lib", "1.0", "base")
    workshop.plan("base")
    for name in ("six", "lib", "base"):
        workshop.wheel(name, "99.0")
    assert workshop.run("build", app, "--json").states == ["app 1.0 built"]
    assert workshop.orders[0].sdist.snapshot.served == ()

    run = workshop.run("build", app, "--with-deps", "--json")
    assert run.states == ["app 1.0 built", "base 1.0 built", "lib 1.0 built", "six 99.0 upstream"]
    served = {order.project: order.sdist.snapshot.served for order in workshop.orders[1:]}
    assert served == {"app": ("lib",), "lib": ("base",), "base": ()}
    assert workshop.run("build", app, "--with-deps").status == 0 and len(workshop.built) == 4


def test_a_pinned_commit_needs_its_repository_only_once(workshop, tmp_path):
    lib = pyproject("lib", "1.0", "base", more='[tool.uv.sources]\nbase = { path = "base" }')
    pinned = commit(tmp_path / "lib", {"pyproject.toml": lib, "base/pyproject.toml": pyproject("base")})
    workshop.plan("lib", "1.0", "base")
    workshop.plan("base")
    arguments = ["build", f"lib @ git+file://{tmp_path}/lib@{pinned}", "--with-deps", "--json"]
    assert workshop.run(*arguments).status == 0
    shutil.rmtree(tmp_path / "lib")
    assert workshop.run(*arguments).states == ["base 1.0 built", "lib 1.0 built"]
    assert len(workshop.built) == 2


def test_a_fetched_source_cannot_name_this_machines_files_or_variables(workshop, tmp_path):
    secret = project(tmp_path / "secret", "secret")
    needs = [f"secret @ file://{secret}", "leak @ http://127.0.0.1:1/${HOME}.zip"]
    commit(tmp_path / "lib", {"pyproject.toml": pyproject("lib", "1.0", *needs)})
    workshop.plan("lib", "1.0", "secret", "leak")
    workshop.wheel("secret", "99.0")
    run = workshop.run("build", f"git+file://{tmp_path}/lib", "--with-deps")
    assert (run.status, workshop.built) == (1, ["lib 1.0"])
    assert run.stderr.count("which a fetched source may not use") == 2 and "99.0" not in run.stdout


def test_a_source_that_cannot_be_taken_is_refused_and_its_name_stays_off_upstream(workshop, farm, tmp_path):
    project(tmp_path / "other", "other")
    workshop.wheel("app", "1.0", "ours", "misnamed")
    workshop.wheel("ours", "99.0")
    (tmp_path / "list.txt").write_text("app\nmisnamed @ ./other")
    url = f"ours @ {workshop.upstream.origin.replace('//', '//me:secret@')}/ours.tar.gz?key=secret"
    run = workshop.run("build", url, "-r", tmp_path / "list.txt", "--with-deps", "--json")
    assert (run.status, run.states) == (
        1,
        ["app 1.0 upstream", "ours None no-sdist", "misnamed None no-sdist"],
    )
    assert (
        "HTTP 404" in run.stderr
        and "list.txt:2" in run.stderr
        and "It is other, and not misnamed" in run.stderr
    )
    with farm.database.connect() as connection:
        recorded = connection.scalar(text("SELECT json_agg(actions)::text FROM actions"))
    assert "secret" not in run.stdout + run.stderr + recorded
    assert workshop.run("build", tmp_path / "absent").status == 2


def test_a_line_that_names_a_wheel_is_taken_once_that_is_imported(workshop, tmp_path):
    wheel = make_wheel(tmp_path, "ours")
    (tmp_path / "list.txt").write_text(f"./{wheel.name}")
    run = workshop.run("build", "-r", tmp_path / "list.txt")
    assert run.status == 1 and "wheelfarm import --private" in run.stderr
    workshop.run("import", "--private", wheel)
    assert workshop.run("build", "-r", tmp_path / "list.txt", "--json").states == ["ours 1.0 built"]


def test_an_own_projects_private_index_keeps_its_dependency_off_upstream(workshop, tmp_path):
    index = '[tool.uv]\nsources.ours.index = "team"\n'
    index += 'index = [{ name = "team", url = "https://team.example/simple", explicit = true }]'
    workshop.plan("app", "1.0", "ours")
    workshop.wheel("ours", "99.0")
    run = workshop.run("build", project(tmp_path / "app", "app", "1.0", "ours", more=index), "--with-deps")
    assert run.status == 1 and "app 1.0: Can't build ours" in run.stderr and "99.0" not in run.stdout


def test_an_entry_from_a_private_index_is_taken_once_its_name_is_private(workshop, tmp_path):
    lock = tmp_path / "uv.lock"
    lock.write_text(
        '[[package]]\nname = "ours"\nversion = "1.0"\nsource.registry = "https://team.example/simple"'
    )
    workshop.sdist("ours")
    run = workshop.run("build", "-r", lock)
    assert (run.status, workshop.built) == (1, []) and "uv.lock:1: Can't build ours" in run.stderr
    workshop.run("import", "--private", make_wheel(tmp_path, "ours"))
    run = workshop.run("build", "-r", lock, "--json")
    assert (run.status, run.states, workshop.built) == (
        0,
        ["ours 1.0 built"],
        [],
    ) and "Error" not in run.stderr


def test_a_name_that_may_yet_turn_public_does_not_admit_a_private_indexs_entry(workshop, tmp_path):
    lock = tmp_path / "uv.lock"
    lock.write_text(
        '[[package]]\nname = "ours"\nversion = "2.0"\nsource.registry = "https://team.example/simple"'
    )
    workshop.sdist("ours", "2.0")
    workshop.upstream.fail(403)
    workshop.run("import", make_wheel(tmp_path, "ours"))
    workshop.upstream.recover()
    run = workshop.run("build", "-r", lock)
    assert (run.status, workshop.built) == (1, []) and "uv.lock:1: Can't build ours" in run.stderr


PIWHEELS_LOCK = """
[[package]]
name = "gpio"
version = "1.0"
groups = ["main"]
files = [{file = "gpio-1.0-py3-none-any.whl", hash = "sha256:%s"}]
source = {type = "legacy", url = "https://www.piwheels.example/simple", reference = "piwheels"}
[metadata]
"""


def test_a_lock_from_piwheels_is_built_with_a_note(workshop, tmp_path):
    workshop.sdist("gpio")
    pinned = f"--extra-index-url https://www.piwheels.example/simple\ngpio==1.0 --hash=sha256:{'0' * 64}"
    for name, content in {"poetry.lock": PIWHEELS_LOCK % ("0" * 64), "app.txt": pinned}.items():
        run = workshop.run("build", "-r", write_files(tmp_path, {name: content}) / name, "--json")
        assert (run.status, run.states) == (0, ["gpio 1.0 built"]) and "Lock again" in run.stderr


def test_a_password_with_a_slash_is_neither_printed_nor_kept(workshop, farm):
    url = workshop.upstream.origin.replace("://", "://me:se/cret@")
    run = workshop.run("build", f"driver @ {url}/absent.tar.gz")
    with farm.database.connect() as connection:
        history = connection.execute(text("SELECT subject FROM actions")).scalar_one()
    assert "HTTP 404" in run.stderr and history == f"driver @ {workshop.upstream.origin}/absent.tar.gz"
    assert "cret" not in run.stdout + run.stderr


def test_a_find_links_folder_gives_its_own_files_and_leaves_public_copies_public(workshop, tmp_path):
    folder = tmp_path / "vendor"
    make_wheel(folder, "ours", "1.0", dependencies=["helper", "six"])
    make_wheel(folder, "unused")
    shutil.make_archive(folder / "helper-1.0", "gztar", project(tmp_path / "helper", "helper"))
    workshop.wheel("six", "1.0")
    shutil.copy(tmp_path / "upstream/six-1.0-py3-none-any.whl", folder)
    for name in ("ours", "helper", "six"):
        workshop.wheel(name, "99.0")
    workshop.plan("ours", "1.0", "helper", "six")
    workshop.plan("helper")
    write_files(tmp_path, {"app.txt": "--no-index\n--find-links vendor\nours"})
    run = workshop.run("build", "-r", tmp_path / "app.txt", "--with-deps", "--json")
    assert run.states == ["helper 1.0 built", "ours 1.0 built", "six 1.0 upstream"]
    assert "six is now" not in run.stderr and "unused" not in run.stderr

    # The farm's own wheel of a source is a copy too, and a file that changes is taken again.
    workshop.run("build", "helper", "--out", tmp_path / "out")
    write_files(tmp_path, {"copy.txt": "--find-links out\nhelper"})
    assert workshop.run("build", "-r", tmp_path / "copy.txt").status == 0 and len(workshop.built) == 2
    shutil.make_archive(folder / "helper-1.0", "gztar", write_files(tmp_path / "helper", {"code.py": "new"}))
    workshop.run("build", "-r", tmp_path / "app.txt", "--with-deps")
    assert workshop.built[2:] == ["helper 1.0"]


def test_a_folders_dependency_is_taken_from_a_find_links_folder(workshop, tmp_path):
    make_wheel(tmp_path / "vendor", "helper")
    project(tmp_path / "app", "app", "1.0", "helper")
    workshop.wheel("helper", "99.0")
    workshop.plan("app", "1.0", "helper")
    workshop.plan("helper")
    write_files(tmp_path, {"app.txt": "--find-links vendor\n./app"})
    run = workshop.run("build", "-r", tmp_path / "app.txt", "--with-deps", "--json")
    assert (run.status, run.states) == (0, ["app 1.0 built", "helper 1.0 built"])
