"""Whole tries at a wheel, with the real sandbox and pip."""

import bz2
import gzip
import hashlib
import lzma
import re
import shutil
import tarfile
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.commands import wait_for
from tests.support.projects import make_sdist, project_files, write_sdist
from tests.support.slots import NATIVE, shared_cache
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.builds import Limits, Sdist, Snapshot
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.protocol.tasks import BuildTask
from wheelfarm_slave.building import environments
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.device import DeviceSetup, run_on_device
from wheelfarm_slave.pipeline import prefetch
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded

SEVERAL_EXTENSIONS = """
from setuptools import Extension, setup
setup(name="c-extension", version="1.0", ext_modules=[Extension(n, [n + ".c"]) for n in ("module", "answer")])
"""


@pytest.mark.parametrize("project", ["pure-setuptools", "legacy-setup", "in-tree-backend", "c-extension"])
def test_a_sample_builds_twice_to_the_same_bytes(bench, project):
    order = bench.order(project)
    first, second = bench.build(order), bench.build(order)
    assert any(name.startswith(project.replace("-", "_") + ".") for name in first.files)
    assert first.trial.wheels[0].read_bytes() == second.trial.wheels[0].read_bytes()


def test_the_log_is_pips_verbose_log_with_times_after_a_header(bench):
    order = bench.order("pure-setuptools")
    result = bench.build(order)
    assert all(re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d{3} ", line) for line in result.log.splitlines())
    header, pips = result.log[: result.trial.log_start], result.log[result.trial.log_start :]
    for fact in ("test-slave", NATIVE.name, order.sdist.hashes["sha256"], *result.trial.inputs.pins):
        assert fact in header
    assert "pip wheel -v --no-deps" in header
    assert all(words in pips for words in ("Found link", "running bdist_wheel", "Successfully built"))


def test_a_line_is_in_the_log_while_the_build_runs(bench, tmp_path):
    code = "import os, time\nprint('half way')\nwhile not os.path.exists('/gate/open'): time.sleep(0.02)"
    order, slot = bench.order(code=code, limits=Limits(timeout=120)), bench.slot()
    with ThreadPoolExecutor() as pool:
        building = pool.submit(bench.build, order, slot=slot, mounts=[Mount(tmp_path, "/gate")])
        wait_for(lambda: slot.log.exists() and "half way" in slot.log.read_text(), timeout=300)
        (tmp_path / "open").touch()
        assert building.result().trial.wheels


def test_what_the_backend_asks_for_is_fetched(bench):
    result = bench.build(bench.order("dynamic-requirements"))
    assert any(pin.startswith("iniconfig==") for pin in result.trial.inputs.pins)
    assert "building with iniconfig" in result.log
    assert "ERROR" not in result.log


def test_each_hook_starts_in_a_clean_interpreter(bench):
    setup = "import sys\nassert not hasattr(sys, 'was_here')\nsys.was_here = True\n"
    files = {"setup.py": setup.encode() + project_files("legacy-setup")["setup.py"]}
    assert bench.build(bench.order("legacy-setup", files)).trial.wheels


def test_a_zip_with_an_odd_name_and_an_md5_builds(bench, tmp_path):
    with zipfile.ZipFile(tmp_path / "odd", "w") as archive:
        for name, content in project_files("legacy-setup").items():
            archive.writestr(f"Legacy.Setup/{name}", content)
    content = (tmp_path / "odd").read_bytes()
    listed = bench.upstream.add("Legacy.Setup_1.0-src.ZIP", content, project="legacy-setup")
    sdist = Sdist(listed.filename, listed.url, {"md5": hashlib.md5(content).hexdigest()})
    assert "legacy_setup.py" in bench.build(replace(bench.order("legacy-setup"), sdist=sdist)).files


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress, bytes], ids=["bz2", "xz", "plain"])
def test_every_kind_of_tar_builds(bench, tmp_path, compress):
    sdist = make_sdist("in-tree-backend", tmp_path)
    sdist.write_bytes(compress(gzip.decompress(sdist.read_bytes())))
    assert bench.build(bench.order_of(sdist)).trial.wheels


def test_a_dangling_link_in_an_sdist_does_no_harm(bench, tmp_path):
    link = tarfile.TarInfo("in_tree_backend-1.0/README")
    link.type, link.linkname = tarfile.SYMTYPE, "README.rst"
    sdist = make_sdist("in-tree-backend", tmp_path)
    sdist.write_bytes(gzip.compress(link.tobuf() + gzip.decompress(sdist.read_bytes())))
    assert bench.build(bench.order_of(sdist)).trial.wheels


def test_an_sdist_of_another_version_is_rejected(bench):
    result = bench.build(replace(bench.order("legacy-setup"), version="2.0"))
    assert not result.trial.wheels
    assert "inconsistent version" in result.log


@pytest.mark.parametrize("setup", [{}, {"setup.py": SEVERAL_EXTENSIONS}], ids=["sources", "extensions"])
def test_two_compilers_run_at_once(bench, setup):
    meeting = (
        '#!/bin/sh\ncase "$*" in *" -c "*) touch /tmp/arrived.$$\n'
        'until [ "$(ls /tmp/arrived.* | wc -l)" -ge 2 ]; do sleep 0.02; done;; esac\nexec gcc "$@"\n'
    )
    order = bench.order("c-extension", {"meet": meeting, **setup}, limits=Limits(timeout=120))
    assert bench.build(order, Recipe(environment={"CC": "/build/source/meet"})).trial.wheels


@pytest.mark.parametrize("setup", [{}, {"setup.py": SEVERAL_EXTENSIONS}], ids=["sources", "extensions"])
def test_an_error_in_one_of_several_compiles_fails_the_build(bench, setup):
    result = bench.build(bench.order("c-extension", {"answer.c": "#error no answer\n", **setup}))
    assert not result.trial.wheels
    assert "#error no answer" in result.log


def test_an_own_sources_next_build_compiles_only_what_changed_and_has_the_same_bytes(bench):
    def build(project, body, lasting_cache=None):
        files = project_files("c-extension") | {"answer.c": f"long answer(void) {{ {body}; }}".encode()}
        sdist, slot, folder = (
            write_sdist(bench.new_folder(), "c-extension", "1.0", files),
            bench.slot(),
            bench.new_folder(),
        )
        folder.mkdir()
        digest = hashlib.sha256(sdist.read_bytes()).hexdigest()
        slot.farm.fetch = lambda _, destination: shutil.copyfile(sdist, destination)
        snapshot = Snapshot(sdist.name, digest, sdist.stat().st_size, digest)
        own = Recipe(options=BuildOptions(lasting_cache=lasting_cache))
        order = replace(bench.order_of(sdist), project=project, sdist=snapshot.as_sdist(), recipe=own)
        recipe = Recipe(environment={"CCACHE_STATSLOG": "/statistics/log"})
        result = bench.build(order, recipe, slot, mounts=[Mount(folder, "/statistics", writable=True)])
        return (folder / "log").read_text().count("preprocessed_cache_hit"), result.files

    # The cache is shared with earlier runs of this test.
    project, other = (f"own-{uuid.uuid4().hex}" for _ in range(2))
    assert build(project, "return 1")[0] == 0
    assert build(project, "return 2")[0] == 1
    assert build(other, "return 2")[0] == 0
    # The cache does not see this edit, which would move a column in debug information.
    hits, warm = build(project, "   return 2")
    assert hits == 2
    assert build(project, "   return 2", lasting_cache=False) == (0, warm)


def test_compiler_output_is_kept_between_tries_and_not_between_jobs(bench):
    order = bench.order("c-extension")

    def cache_hits(attempt):
        folder = bench.new_folder()
        folder.mkdir()
        recipe = Recipe(environment={"CCACHE_STATSLOG": "/statistics/log"})
        assert attempt.try_build(recipe, mounts=[Mount(folder, "/statistics", writable=True)]).wheels
        return (folder / "log").read_text().count("preprocessed_cache_hit")

    with Attempt(order, bench.slot()) as attempt:
        assert [cache_hits(attempt), cache_hits(attempt)] == [0, 2]
    with Attempt(order, bench.slot()) as attempt:
        assert cache_hits(attempt) == 0


def test_an_endless_build_is_stopped_and_its_log_keeps_head_and_tail(bench):
    code = "for n in range(3000): print('line', n, 'x' * 80)\nprint('the last words')\nimport signal\n"
    code += "signal.pause()"
    result = bench.build(bench.order(code=code, limits=Limits(timeout=10, log_bytes=100_000)))
    assert result.trial.exceeded is Exceeded.TIME
    assert len(result.log) <= 100_000
    assert all(words in result.log for words in ("line 0 ", "are left out", "the last words"))


@pytest.mark.parametrize("make", ["os.symlink('{own}', '/wheels/{name}')", "os.mkfifo('/wheels/{name}')"])
def test_links_and_special_files_in_the_output_are_refused(bench, tmp_path, make):
    (tmp_path / "own").write_text("not for the build")
    code = "import os\n" + make.format(own=tmp_path / "own", name="other-1.0-py3-none-any.whl")
    with pytest.raises(InvalidWheelError, match="link, a special file"):
        bench.build(bench.order(code=code))


def test_a_hash_mismatch_is_a_failed_download(bench):
    order = bench.order()
    with pytest.raises(DownloadError, match="Hash mismatch"):
        bench.build(replace(order, sdist=replace(order.sdist, hashes={"sha256": "0" * 64})))


@pytest.mark.parametrize("fault", [404, 503, "half", "drop"])
def test_a_download_that_goes_wrong_says_so_without_credentials(bench, fault):
    order = bench.order(upstream=bench.upstream.require_login("farm", "hunter2"))
    order = replace(order, sdist=Sdist("x", order.sdist.url.replace("://", "://farm:hunter2@")))
    bench.upstream.fail(fault, "/files/")
    with pytest.raises(DownloadError, match="Cannot download") as raised:
        bench.build(order)
    assert "hunter2" not in str(raised.value)


def test_an_upstream_without_the_pinned_pip_gets_debians(bench, monkeypatch):
    monkeypatch.setattr(environments, "_PIP_SHA256", "0" * 64)
    code = "import glob\nprint(*glob.glob('/opt/pip/lib/*/site-packages/pip-*'))"
    assert "/pip-23." in bench.build(bench.order(code=code)).log
    assert bench.build(bench.order("dynamic-requirements")).trial.wheels


def test_a_prefetched_job_needs_nothing_more_from_upstream(bench):
    order, spare = bench.order("pure-setuptools"), bench.slot()
    prefetch(BuildTask(order), spare)
    bench.upstream.requests.clear()
    assert bench.build(order).trial.wheels
    assert bench.upstream.requests == []
    assert not spare.log.exists()


def test_a_device_installs_and_imports_a_wheel_and_has_no_compiler(bench):
    wheel = bench.build(bench.order("c-extension")).trial.wheels[0]
    bench.upstream.add(wheel)
    script = (
        f"pip install -q --only-binary :all: -i {bench.upstream.url} c-extension && ! command -v gcc && "
        "python -c 'import c_extension; print(c_extension.ANSWER)' > answer; exit 7"
    )
    assert run_on_device(DeviceSetup(NATIVE, folder=bench.folder), shared_cache(), ["sh", "-c", script]) == 7
    assert (bench.folder / "answer").read_text() == "42\n"


def test_counts_become_the_stage_and_the_log_ends_with_the_profile(bench):
    slot, code = (
        bench.slot(),
        "print('[3/7] Compiling a.o')\nimport time\nwhile time.process_time() < 0.5: pass",
    )
    lines = bench.build(bench.order(code=code), slot=slot).log.splitlines()
    assert "building: step 3 of 7" in slot.farm.stages
    assert "wheelfarm: processor time of the build: " in lines[-2]
    assert "python hook_server.py" in lines[-1]
