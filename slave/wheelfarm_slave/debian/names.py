"""A library has many spellings: libSDL2_ttf-2.0.so.0, -lSDL2_ttf, SDL2_ttf.pc and libsdl2-ttf-dev."""

import re

_ENDING = re.compile(r"-dev$|-devel$|\.(?:so[.\d]*|a|h|hpp|pc)$")
# Words of a name that only say which build of the library this is.
_BUILD_MARK = re.compile(r"[0-9a-f]{8}|r?\d*|scipy|serial|gnutls|openssl|mt")
_SAME_JOB = {
    **dict.fromkeys(("openblas", "openblasp", "cblas", "lapack"), "blas"),
    "turbojpeg": "jpeg",
    "mariadb": "mysqlclient",
}


def bare_name(spelling: str) -> str:
    """Without the folder, `lib`, `-dev` and the file's suffix. Its case and its version stay."""
    return _ENDING.sub("", spelling.rpartition("/")[2]).removeprefix("lib")


def library_name(spelling: str) -> str:
    """The same for every spelling and every version of one library, such as sdl_ttf. For comparing only."""
    words = re.split(r"[-_]", bare_name(spelling.lower()).partition(".")[0])
    # A name such as x264 or lz4 is nothing without its digits.
    telling = [_without_version(word) for word in words if not _BUILD_MARK.fullmatch(word)]
    name = "_".join(telling or words)
    return _SAME_JOB.get(name, name)


def linker_name(filename: str) -> str:
    """What follows -l for a shared library, which may have a wheel's hash in its name."""
    if (name := library_name(filename)) in _SAME_JOB.values():
        return name
    return re.sub(r"(?:-[0-9a-f]{8}|-\d+)+$", "", bare_name(filename).partition(".")[0])


def interface_number(filename: str) -> int:
    """The 16 of libavif.so.16.3.0, which rises with each incompatible release. 0 if there is none."""
    found = re.search(r"\.so\.(\d{1,9})", filename)
    return int(found[1]) if found else 0


def _without_version(word: str) -> str:
    letters = word.rstrip("0123456789")
    return letters if len(letters) > 2 else word
