"""What the slave itself does differently in a build, and the variables by which a recipe file asks for it."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import PurePosixPath
from typing import Any

from wheelfarm_common.model.frozen import frozen

# For each list, the variable that says the same, and what separates its items there.
_LISTS = {
    "c_flags": ("CFLAGS", " "),
    "cxx_flags": ("CXXFLAGS", " "),
    "link_flags": ("LDFLAGS", " "),
    "dropped_flags": ("WHEELFARM_DROP_FLAGS", " "),
    "last_flags": ("WHEELFARM_LAST_FLAGS", " "),
    "include_folders": ("CPATH", ":"),
    "library_folders": ("LIBRARY_PATH", ":"),
    "pkg_config_folders": ("PKG_CONFIG_PATH", ":"),
}
_SWITCHES = {
    "as_pi": "WHEELFARM_AS_PI",
    "native_tools": "WHEELFARM_NATIVE_TOOLS",
    "lenient_patch": "WHEELFARM_LENIENT_PATCH",
}


@frozen
class BuildOptions:
    """An item of a list of flags may be several words, which belong together. None is left to the slave."""

    c_flags: tuple[str, ...] = ()
    """Before the build script's own."""
    cxx_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    dropped_flags: tuple[str, ...] = ()
    """Shell patterns for flags that the compilers are to ignore."""
    last_flags: tuple[str, ...] = ()
    """After the build script's own."""
    include_folders: tuple[str, ...] = ()
    library_folders: tuple[str, ...] = ()
    pkg_config_folders: tuple[str, ...] = ()
    meson_options: tuple[str, ...] = ()
    links: dict[str, str] = field(default_factory=dict)
    """Names to add to the source tree, each for a file or folder that is there."""
    newer_libraries: dict[str, str] = field(default_factory=dict)
    """For a -dev package, the later Debian release from whose source its library is built and bundled."""
    jobs: int | None = None
    as_pi: bool | None = None
    """Show the build the files by which a script recognises a Raspberry Pi."""
    native_tools: bool | None = None
    lenient_patch: bool | None = None
    """Have the `patch` program pass over files that the sdist lacks."""
    regenerate_cython: bool | None = None
    """Have Cython write again the sources that an older Cython generated."""
    fetch_crates: bool | None = None
    lasting_cache: bool | None = None
    """False has an own source compiled afresh, without what its earlier builds left."""

    def __post_init__(self) -> None:
        for path in map(PurePosixPath, (*self.links, *self.links.values())):
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"{str(path)!r} is not a path inside the source")

    def __or__(self, other: "BuildOptions") -> "BuildOptions":
        """Lists and tables add up. Where only one value fits, the right-hand one wins."""
        merged: dict[str, Any] = {}
        for name, own in vars(self).items():
            others = getattr(other, name)
            if isinstance(own, tuple):
                merged[name] = tuple(dict.fromkeys(own + others))
            elif isinstance(own, dict):
                merged[name] = own | others
            else:
                merged[name] = own if others is None else others
        return BuildOptions(**merged)


def read_variables(environment: Mapping[str, str]) -> tuple[BuildOptions, dict[str, str]]:
    """The options that a recipe's variables ask for, and the variables that are left for the build."""
    left = dict(environment)
    jobs = left.pop("WHEELFARM_JOBS", "")
    switches: dict[str, Any] = {
        name: left.pop(key) == "1" for name, key in _SWITCHES.items() if left.get(key) in ("0", "1")
    }
    options = BuildOptions(
        dropped_flags=tuple(left.pop("WHEELFARM_DROP_FLAGS", "").split()),
        last_flags=tuple(filter(None, [left.pop("WHEELFARM_LAST_FLAGS", "")])),
        jobs=max(1, int(jobs)) if jobs.isdecimal() and len(jobs) < 9 else None,
        # These two are also the tools' own variables, and so they stay.
        regenerate_cython="CYTHON_FORCE_REGEN" in left or None,
        fetch_crates="CARGO_NET_OFFLINE" in left or None,
        **switches,
    )
    return options, left


def as_variables(options: BuildOptions) -> tuple[dict[str, str], BuildOptions]:
    """For people to read and copy: the variables that say the same, and the options that have none."""
    variables = {}
    for name, (variable, separator) in _LISTS.items():
        if items := getattr(options, name):
            variables[variable] = separator.join(items)
    for name, variable in {"jobs": "WHEELFARM_JOBS", **_SWITCHES}.items():
        if (value := getattr(options, name)) is not None:
            variables[variable] = str(int(value))
    left = BuildOptions(
        meson_options=options.meson_options, links=options.links, newer_libraries=options.newer_libraries
    )
    return variables | tool_variables(options), left


def tool_variables(options: BuildOptions) -> dict[str, str]:
    """What Cython and cargo have to be told."""
    variables = {}
    if options.regenerate_cython:
        variables["CYTHON_FORCE_REGEN"] = "1"
    if options.fetch_crates:
        variables["CARGO_NET_OFFLINE"] = "true"
    return variables
