"""Requirements files, as people save them."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.manifest import COMMAND_LINE, MAX_REQUIREMENTS, Manifest
from wheelfarm_master.manifests.requirements_txt import MAX_NESTING, RequirementsReader

PI = BUILT_IN_TARGETS["bookworm-armv7l"]
NEWER_PI = BUILT_IN_TARGETS["trixie-aarch64"]

SAVED = """\
# The café's sensors \\
Flask[async] >= 3, <4  # the web side
--index-url https://index.example/simple
--only-binary=:all:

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
        manifest = Manifest([PI, NEWER_PI])
        read_files(manifest, [(tmp_path / "requirements.txt").relative_to(tmp_path)])
        return manifest

    return read


def specs(manifest, target=PI):
    return [str(spec) for spec in manifest.specs(target)]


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
    assert manifest.problems == []
    assert manifest.notes == [
        "requirements.txt:3: --index-url is ignored. WHEELFARM_UPSTREAM sets the index."
    ]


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
        ("-e .", "editable"),
        ("--editable=git+https://code.example/a#egg=a", "editable"),
        ("git+https://user:secret@code.example/a.git@main#egg=a", "VCS"),
        ("a @ git+ssh://git@code.example/a.git", "VCS"),
        ("a @ https://${TOKEN}@files.example/a.zip", "URL"),
        ("https://files.example/a-1.0.tar.gz", "URL"),
        ("./vendor/a", "local path"),
        ("a-1.0-py3-none-any.whl", "local path"),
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


def test_ranges_narrow_each_other_and_pins_stand_alone(read):
    manifest = read("a>=1\nA<3\nb==1\nb==2\nb==1\n")
    manifest.add("a>5", COMMAND_LINE)
    assert specs(manifest) == ["a>5", "a<3,>=1", "b==1", "b==2"]


def test_variables_are_expanded_and_pre_is_honoured(read, monkeypatch):
    monkeypatch.setenv("WANTED", "1.2")
    [spec] = read("--pre\na>=${WANTED}").specs(PI)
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
    manifest = Manifest([PI])
    RequirementsReader(manifest).read(tmp_path / "requirements.txt", f"{text}\n\nlast==9")
    assert "last==9" in specs(manifest)
