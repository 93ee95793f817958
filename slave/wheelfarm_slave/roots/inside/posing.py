"""Makes this machine's Python answer as the target's does. A .pth file calls `pose` before other code runs.

The standard library and sysconfig are the target's own files. The machine's name, the word size and the names
of extension modules are answers that the target's Python gave. Whatever can't be answered exactly, such as a
compiled module of the target or ctypes, is never guessed at: the process makes way for the emulated Python.

It runs at every start, so it imports only what is built in.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any, NoReturn

_EMULATED = "-emulated"
"""After any name of the environment's Python, this gives the target's own."""
_STOP_REQUEST = "/build/farm/needs-emulation"
_PIP_PROCESS = "/build/farm/pip.pid"
_SIGUSR1 = 10
_INSTALLED = ("/usr/lib/", "/usr/local/lib/", "/opt/", "<frozen ")
# Ways to learn the word size that can't be given another answer. The project's own code is searched for them.
_WORD_SIZE_NAMES = {"__basicsize__", "__itemsize__", "__sizeof__", "getsizeof", "hash_info", "SC_LONG_BIT"}
_MACHINE_FILES = ("/proc/cpuinfo", "/proc/self/auxv", "/proc/self/exe", "/proc/self/maps")
_EFFECTS = {
    *("os.chdir", "os.chmod", "os.fork", "os.link", "os.mkdir", "os.posix_spawn", "os.remove", "os.rename"),
    *("os.rmdir", "os.symlink", "os.system", "os.truncate", "os.utime", "socket.connect", "subprocess.Popen"),
}
_EVENTS = _EFFECTS | {"open", "exec", "array.__new__"}
# cffi writes C that leaves all sizes to the compiler. These functions would tell this machine's.
_CFFI_SIZES = ("FFI", "alignof", "buffer", "load_library", "newp", "sizeof", "typeoffsetof")
_NARROW_CODES = str.maketrans("lLnNP", "iIiII")

_imp: Any = __import__("_imp")
_importing: Any = sys.modules["_frozen_importlib_external"]
_open = open
_first_environment = dict(os.environ)
_is_posing = _has_acted = False


def pose(facts: dict[str, Any]) -> None:
    """Both Pythons go by the name of the script that chooses between them, as a build may record it."""
    global _is_posing
    # In a virtual environment, Python reads each .pth file twice.
    if _is_posing:
        return
    _is_posing = True
    sys.executable = sys.executable.replace("/native/", "/bin/").removesuffix(_EMULATED)
    vars(builtins)["open"] = vars(sys.modules["io"])["open"] = _Opener(sys.executable)
    if sys.implementation._multiarch == facts["multiarch"]:
        return
    is_narrow = facts["maxsize"] != sys.maxsize
    vars(sys).update({name: facts[name] for name in ("maxsize", "version", "hexversion", "_base_executable")})
    _pose_record("version_info", facts["version_info"])
    # Before Python 3.11, an integer's digits are narrower on a 32-bit machine.
    _pose_record("int_info", facts["int_info"])
    vars(sys.implementation)["version"] = sys.version_info
    vars(sys.implementation)["_multiarch"] = facts["multiarch"]
    machine = os.uname_result((*os.uname()[:4], facts["machine"]))
    vars(os)["uname"] = vars(sys.modules["posix"])["uname"] = lambda: machine
    # The Python that stands in for an image's may come from another release, with another glibc.
    confstr = os.confstr
    vars(os)["confstr"] = lambda name: facts["libc"] if name == "CS_GNU_LIBC_VERSION" else confstr(name)
    _pose_extension_modules(facts["suffixes"])
    sys.meta_path.insert(0, _StandIns())
    if is_narrow:
        _narrow_struct()
    sys.addaudithook(lambda event, details: _watch(event, details, is_narrow) if event in _EVENTS else None)


def make_way(reason: str) -> NoReturn:
    """Start again under emulation: this process if it has done nothing yet, and otherwise the whole build."""
    if not _has_acted and not _has_used_streams():
        with _open("/proc/self/cmdline", "rb") as command:  # Python 3.9 has no sys.orig_argv.
            native, *arguments = os.fsdecode(command.read()).split("\0")[:-1]
        python = native.replace("/native/", "/bin/") + _EMULATED
        os.execve(python, [python, *arguments], _first_environment)
    try:
        with _open(_STOP_REQUEST, "w") as request:
            request.write(f"python\n{reason}")
        with _open(_PIP_PROCESS) as process:
            os.kill(int(process.read()), _SIGUSR1)
        __import__("_signal").pause()
    finally:
        os._exit(1)


def _has_used_streams() -> bool:
    """Whether it has written anything, or may have read input that is now gone."""
    try:
        sys.stdout.flush()
        has_no_input = os.path.samestat(os.fstat(0), os.stat(os.devnull))  # noqa: PTH116
        return _written_before is None or _written() != _written_before or not has_no_input
    except (OSError, ValueError, AttributeError):
        return True


def _written() -> bytes | None:
    try:
        with _open("/proc/self/io", "rb") as counts:
            return counts.read().partition(b"wchar:")[2].partition(b"\n")[0] or None
    except OSError:
        return None


# CMake's process has written a byte before it becomes Python, as for OpenCV's question about numpy.version.
_written_before = _written()


def _watch(event: str, details: tuple[Any, ...], is_narrow: bool) -> None:
    global _has_acted
    if event == "open":
        _has_acted |= bool(details[2] & (os.O_WRONLY | os.O_RDWR))
        if details[0] in _MACHINE_FILES:
            make_way(f"it reads {details[0]}")
    elif event in _EFFECTS:
        _has_acted = True
    elif is_narrow and event == "array.__new__" and details[0] in ("l", "L"):
        make_way("it makes an array of C longs")
    elif is_narrow and event == "exec" and not details[0].co_filename.startswith(_INSTALLED):
        _search_code(details[0])


def _search_code(code: CodeType) -> None:
    names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    if {"memoryview", "cast"} <= names:
        make_way("it casts a memoryview")
    for name in sorted(names & _WORD_SIZE_NAMES):
        make_way(f"it uses {name}")
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            _search_code(inner)


def _pose_record(name: str, fields: dict[str, Any]) -> None:
    """Python lets nobody make another sys.version_info, so this is a tuple with the same attributes."""
    if getattr(sys, name) != tuple(fields.values()):
        setattr(sys, name, type(name, (tuple,), fields)(fields.values()))


class _Opener:
    """`open`, but the interpreter's file is the target's: packaging reads its header to choose tags."""

    def __init__(self, executable: str) -> None:
        self._executable = executable
        self.__name__ = self.__qualname__ = "open"
        self.__wrapped__ = _open

    def __call__(self, file: Any, *arguments: Any, **options: Any) -> Any:
        is_interpreter = isinstance(file, (str, os.PathLike)) and os.fspath(file) == self._executable
        if not is_interpreter:
            return _open(file, *arguments, **options)
        options.pop("opener", None)  # That of Python 3.9's pathlib ignores the name that it is given.
        return _open(self._executable + _EMULATED, *arguments, **options)


def _pose_extension_modules(suffixes: list[str]) -> None:
    """Modules with this machine's suffix were put there by the farm. Any other is the target's."""
    own_suffix, create = _imp.extension_suffixes()[0], _imp.create_dynamic

    def create_module(spec: Any, *rest: Any) -> Any:
        if not spec.origin.endswith(own_suffix):
            make_way(f"it imports {spec.name}, a compiled module of the target")
        module = create(spec, *rest)
        if spec.name == "_cffi_backend":
            vars(module).update({name: _refusing(f"it calls cffi's {name}") for name in _CFFI_SIZES})
            cast = module.cast
            module.cast = lambda kind, value: make_way("it calls cffi's cast") if value else cast(kind, value)
        return module

    _imp.create_dynamic = create_module
    _imp.extension_suffixes = suffixes.copy
    _importing.EXTENSION_SUFFIXES[:] = suffixes
    loaders = [(_importing.ExtensionFileLoader, [own_suffix]), *_importing._get_supported_file_loaders()]
    sys.path_hooks[-1] = _importing.FileFinder.path_hook(*loaders)
    sys.path_importer_cache.clear()


def _refusing(reason: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: make_way(reason)


class _StandIns:
    """Imports NumPy and ctypes without their compiled modules, for the few uses that need none.

    Most builds want NumPy only for its headers, and ctypes only on Windows or to find a library.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        package = name.partition(".")[0]
        if package not in ("ctypes", "numpy") or name == "ctypes.util":
            return None
        if name != package and getattr(sys.modules.get(package), "__loader__", None) is self:
            make_way(f"it imports {name}")
        spec = _importing.PathFinder.find_spec(name) if name == package else None
        if spec is None or not str(spec.origin).startswith(_INSTALLED):
            return None
        spec.loader = self
        return spec

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        def other_attribute(name: str) -> NoReturn:
            if name in ("__warningregistry__", "__wrapped__", "util"):
                raise AttributeError(name)
            make_way(f"it uses {module.__name__}.{name}")

        module.__getattr__ = other_attribute
        if module.__name__ == "numpy":
            _describe_numpy(module)


def _describe_numpy(module: Any) -> None:
    from pathlib import Path

    folder = Path(module.__file__).parent
    headers = [path.parent for path in folder.glob("*core/include/numpy")]
    records = list(folder.parent.glob("numpy-*.dist-info"))
    if len(headers) != 1 or len(records) != 1:
        make_way("it imports numpy")
    module.get_include = lambda: str(headers[0])
    module.__version__ = records[0].stem.partition("-")[2]


def _narrow_struct() -> None:
    """32-bit ARM lays out C types as this machine does, but for longs and pointers, which are its ints."""
    module = vars(__import__("_struct"))

    def narrow(layout: Any) -> Any:
        text = layout.decode() if isinstance(layout, bytes) else layout
        return text.translate(_NARROW_CODES) if isinstance(text, str) and text[:1] not in "<>=!" else layout

    class Narrowed:
        # Not a function, which would turn into a method where a class keeps it.
        def __init__(self, function: Callable[..., Any]) -> None:
            self._function = function

        def __call__(self, layout: Any, /, *arguments: Any, **options: Any) -> Any:
            return self._function(narrow(layout), *arguments, **options)

    base: Any = module["Struct"]

    class Struct(base):  # type: ignore[misc]
        def __init__(self, format: Any) -> None:
            super().__init__(narrow(format))

    functions = ("calcsize", "iter_unpack", "pack", "pack_into", "unpack", "unpack_from")
    module.update({name: Narrowed(module[name]) for name in functions}, Struct=Struct)
