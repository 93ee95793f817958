"""A tarball in python-build-standalone's layout, made from the Python of a Debian root."""

import io
import tarfile


def write_python_archive(root, path):
    """Like the real ones, it was built for /install, by a compiler that no root has."""
    python, triplet = f"python{root.target.python_minor}", root.target.machine.triplet
    files = {
        f"bin/{python}": root.locate("/usr/bin/python3"),
        **{
            str(file.relative_to(layer / "usr")): file
            for layer in root.folders
            for folder in ("lib", "include")
            for file in (layer / "usr" / folder / python).rglob("*")
            if file.is_file() and file.suffix not in (".a", ".pyc") and file.name != "EXTERNALLY-MANAGED"
        },
        f"include/{python}/pyconfig.h": root.locate(f"/usr/include/{triplet}/{python}/pyconfig.h"),
    }
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, file in files.items():
            content = file.read_bytes()
            if file.name.startswith("_sysconfigdata"):
                content = content.replace(b"'/usr", b"'/install").replace(f"{triplet}-gcc".encode(), b"clang")
            member = tarfile.TarInfo(f"python/{name}")
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return path
