"""Requirements files, as people save them."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from tests.support.offers import Index
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.locations import KnownIndexes
from wheelfarm_master.manifests.manifest import COMMAND_LINE
from wheelfarm_master.manifests.requirements import MAX_REQUIREMENTS
from wheelfarm_master.manifests.requirements_txt import MAX_NESTING, RequirementsReader
from wheelfarm_master.manifests.resolver import resolve

PI = BUILT_IN_TARGETS["bookworm-armv7l"]
NEWER_PI = BUILT_IN_TARGETS["trixie-aarch64"]

SAVED = """\
# The café's sensors \\
Flask[async] >= 3, <4  # the web side
--index-url https://index.example/simple
--only-binary=:all: --no-require-hashes

RPi.GPIO==0.7.1 \\
    --hash=sha256:aaaa \\
    --hash sha256:bbbb
    # via -r requirements.in
spidev ; sys_platform == "linux" \\
    --hash=sha256:cccc
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, others=None):
        for name, data in {"requirements.txt": content, **(others or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        manifest = ManifestDraft([PI, NEWER_PI], indexes=KnownIndexes(["https://index.example/simple"]))
        read_files(manifest, [(tmp_path / "requirements.txt").relative_to(tmp_path)])
        return manifest

    return read


def specs(manifest, target=PI):
    return [str(spec) for spec in manifest.finish().specs(target)]


@pytest.mark.parametrize(
    "content",
    [
        SAVED.encode(),
        SAVED.rstrip().encode(),
        SAVED.replace("\n", "\r\n").encode("utf-8-sig"),
        SAVED.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + SAVED.encode("utf-16-be"),
        SAVED.replace("\n", " \t\n").encode(),
        SAVED.replace(" ", "\u00a0").encode(),
        SAVED.encode("cp1252"),
    ],
    ids=["plain", "unended", "notepad", "powershell", "big-endian", "padded", "pasted", "ansi"],
)
def test_every_way_of_saving_gives_the_same_requirements(read, content):
    manifest = read(content)
    assert [(str(want), want.origin) for want in manifest.wants[PI.name]] == [
        ("flask[async]<4,>=3", "requirements.txt:2"),
        ("rpi-gpio==0.7.1", "requirements.txt:6"),
        ("spidev", "requirements.txt:10"),
    ]
    assert (manifest.problems, manifest.notes) == ([], [])


@pytest.mark.parametrize(
    "line",
    [
        "--index-url https://me:se/cret@team.example/simple",
        "--extra-index-url=https://team.example/simple",
        "--find-links https://team.example/simple",
        "-c more/index.txt",
    ],
)
def test_a_private_index_on_any_line_keeps_every_name_off_upstream(read, line):
    manifest = read(f"ours==1\n{line}\n", {"more/index.txt": "-i https://team.example/simple"})
    [problem] = manifest.problems
    assert specs(manifest) == [] and "the private index https://team.example/simple," in problem
    manifest.admit_private({"ours", "imported"})
    offers = Index({"ours 1": ["helper", "imported"], "helper 99": [], "imported 1": []})
    resolution = resolve(manifest.finish(), PI, offers)
    assert [name for name, _ in resolution.releases] == ["ours", "imported"]
    assert "Can't build helper" in resolution.problems[0]


def test_a_files_private_index_holds_for_the_commands_specs_too(tmp_path):
    manifest = ManifestDraft([PI])
    manifest.add("ours", COMMAND_LINE)
    (tmp_path / "index.txt").write_text("--index-url https://team.example/simple")
    read_files(manifest, [], [tmp_path / "index.txt"])
    assert specs(manifest) == [] and "the private index" in manifest.problems[0]


def test_without_an_index_only_a_folders_projects_are_taken(read):
    manifest = read(
        "--no-index -f wheels\nour-lib\nsix", {"wheels/our-lib-1.0.tar.gz": "", "wheels/README": ""}
    )
    assert specs(manifest) == ["our-lib"] and "six: the file says --no-index" in manifest.problems[0]


def test_of_a_folders_files_the_one_is_chosen_that_pip_would_take(read):
    files = ["a-1.0.zip", "a-1.0-cp311-cp311-linux_armv7l.whl", "a-2.0-py3-none-win32.whl", "a-3.0rc1.zip"]
    links = read("-f wheels", {f"wheels/{name}": "" for name in files}).links
    assert [links.choose("a", SpecifierSet(), target).filename for target in (NEWER_PI, PI)] == files[:2]
    with pytest.raises(ValueError, match="no file of it"):
        links.choose("a", SpecifierSet("==2.0"), PI)


def test_each_file_that_is_read_is_known(read, tmp_path):
    manifest = read("-r more/a.txt", {"more/a.txt": "-c b.txt", "more/b.txt": ""})
    assert manifest.files == {tmp_path / name for name in ("requirements.txt", "more/a.txt", "more/b.txt")}


def test_markers_are_evaluated_for_each_target(read):
    manifest = read(
        "old; platform_machine == 'armv7l' and python_version < '3.12'\n"
        "new; python_full_version >= '3.13.1'\n"
        "desktop; platform_machine == 'x86_64'\n"
        "windows @ https://files.example/w.zip ; os_name == 'nt'\n"
        "./windows.whl ; os_name == 'nt'\n"
    )
    assert (specs(manifest), specs(manifest, NEWER_PI), manifest.problems) == (["old"], ["new"], [])


@pytest.mark.parametrize("option", ["-r ", "-r", "--requirement ", "--requirement=", "--requirem "])
def test_included_files_are_found_beside_the_file_that_names_them(read, option):
    others = {
        "more/base.txt": "b\n-c 'my pins.txt'\n-r ../requirements.txt",
        "more/my pins.txt": "a<2\nunused==1",
    }
    manifest = read(f"a>=1\n{option}more\\base.txt", others)
    assert (specs(manifest), manifest.problems) == (["a<2,>=1", "b"], [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hg+https://user:secret@code.example/a#egg=a", "not with hg"),
        ("a @ ftp://user:secret@files.example/a.zip?token=secret", "Can't fetch"),
        ("a @ git+https://code.example/a#subdirectory=../..", "lies outside"),
        ("a @ git+https://code.example/a@--upload-pack=x", "not a valid address"),
        ("a==1 --hash=abc", "not a hash"),
        ("requirements.txt", "Write -r before it"),
        ("[section]", "not a requirement"),
        ("a=1.0", "not a requirement"),
        ("a\x1b[31m b", "not a requirement"),
        ("a; python_version ~= 'three'", "marker"),
        ("a" * 300, "at most 200"),
        ("a; " + "(" * 5000, "not a requirement"),
        ("--index-ulr x", "Did you mean --index-url?"),
        ("-r", "needs a value"),
        ("-r absent.txt", "Can't read absent.txt"),
        ("-r https://files.example/more.txt", "Download it"),
    ],
    ids=lambda value: value[:30],
)
def test_a_line_that_cannot_be_built_is_reported_and_the_rest_goes_on(read, monkeypatch, line, cause):
    monkeypatch.setenv("TOKEN", "secret")
    manifest = read(f"before\n{line}\nafter\n")
    assert specs(manifest) == ["before", "after"]
    [problem] = manifest.problems
    assert problem.startswith("requirements.txt:2: ") and cause in problem
    assert "secret" not in problem and "\x1b" not in problem


@pytest.mark.parametrize(
    ("line", "name", "shown"),
    [
        ("-e .", None, "HERE"),
        ("-e .[fast] ; os_name == 'posix'", None, "HERE"),
        ("--editable=my lib", None, "HERE/my lib"),
        ('-e "./my lib"', None, "HERE/my lib"),
        (".\\vendor\\a", None, "HERE/vendor/a"),
        ("a-1.0.tar.gz --hash=sha256:aa", None, "HERE/a-1.0.tar.gz"),
        ("A[fast] @ file:///opt/my%20lib#subdirectory=x", "a", "/opt/my lib#subdirectory=x"),
        ("a @ https://${TOKEN}@files.example/a.zip?key=secret", "a", "https://files.example/a.zip"),
        ("https://files.example/a;1.zip", None, "https://files.example/a;1.zip"),
        ("-e git+https://u:secret@code.example/a@x/y#egg=a", "a", "git+https://code.example/a@x/y"),
        ("a@git+ssh://git@code.example/a.git@v1", "a", "git+ssh://git@code.example/a.git@v1"),
        ("git@code.example:team/a.git@v1", None, "git+git@code.example:team/a.git@v1"),
        ("git+file:///a#egg=a[fast]&subdirectory=./x/", "a", "git+file:///a#subdirectory=x"),
    ],
)
def test_a_path_or_url_is_an_own_source(read, tmp_path, monkeypatch, line, name, shown):
    monkeypatch.setenv("TOKEN", "secret")
    manifest = read(f"before\n{line}\n")
    [source] = manifest.own_sources
    assert (specs(manifest), manifest.problems, source.origin) == (["before"], [], "requirements.txt:2")
    assert (source.entry.name, str(source.entry.location)) == (name, shown.replace("HERE", str(tmp_path)))
    assert source.entry.extras == ({"fast"} if "[fast]" in line else set())
    assert "secret" not in repr(source)


def test_a_dot_in_an_export_is_the_project_beside_it(read, tmp_path):
    files = {"app/requirements.txt": "-e .", "app/pyproject.toml": ""}
    [source] = read("-r app/requirements.txt", files).own_sources
    assert source.entry.location.address == str(tmp_path / "app")
    [problem] = read("-r app/requirements.txt", {"setup.py": ""}).problems
    assert f". may mean {tmp_path} or {tmp_path / 'app'}" in problem


def test_the_table_of_pip_list_is_read(read):
    manifest = read(
        "Package  Version Editable project location\n-------- ------- -------------------------\n"
        "RPi.GPIO 0.7.1\nours     1.0     /opt/our code\n\n[notice] A new release of pip is available\n"
    )
    assert [(str(want), want.origin) for want in manifest.wants[PI.name]] == [
        ("rpi-gpio==0.7.1", "requirements.txt:3")
    ]
    assert ([str(each.entry.location) for each in manifest.own_sources], manifest.problems) == (
        ["/opt/our code"],
        [],
    )
    assert specs(read("Package Version Latest Type\n------- ------- ------ -----\na 1.0 2.0 wheel")) == [
        "a==1.0"
    ]


def test_a_32_bit_target_takes_what_a_64_bit_kernel_asks_for_too(read):
    manifest = read(
        "a; platform_machine == 'aarch64'\n"
        "b<2; platform_machine != 'aarch64'\nb>=2; platform_machine == 'aarch64'"
    )
    assert (specs(manifest), specs(manifest, NEWER_PI)) == (["b<2", "a", "b>=2"], ["a", "b>=2"])


def test_ranges_narrow_each_other_and_pins_stand_alone(read):
    manifest = read("a>=1\nA<3\nb==1\nb==2\nb==1\n")
    manifest.add("a>5", COMMAND_LINE)
    assert specs(manifest) == ["a>5", "a<3,>=1", "b==1", "b==2"]


def test_variables_are_expanded_and_pre_is_honoured(read, monkeypatch):
    monkeypatch.setenv("WANTED", "1.2")
    [spec] = read("--pre\na>=${WANTED}").finish().specs(PI)
    assert (str(spec), spec.specifier.prereleases) == ("a>=1.2", True)


def test_limits_are_stated(read):
    with pytest.raises(UsageError, match=f"limit of {MAX_REQUIREMENTS}"):
        read("--pre\n" * (MAX_REQUIREMENTS + 1))
    chain = {f"{number}.txt": f"-r {number + 1}.txt" for number in range(MAX_NESTING + 2)}
    assert f"at most {MAX_NESTING} deep" in read("-r 0.txt", chain).problems[0]


WORDS = [
    "a",
    "==",
    "1",
    ";",
    "os_name",
    "extra",
    "'",
    '"',
    " ",
    "\\",
    "\n",
    "#",
    "-e",
    "--hash",
    "[",
    "]",
    "@",
    "\0",
]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=20).map("".join))
def test_no_text_hides_the_line_after_it(tmp_path, text):
    manifest = ManifestDraft([PI])
    reader = RequirementsReader(manifest)
    reader.read(tmp_path / "requirements.txt", f"{text}\n\nlast==9")
    reader.finish()
    assert "last==9" in specs(manifest)
