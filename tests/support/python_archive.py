"""A Python outside Debian's places, made from the Python of a Debian root."""

import gzip
import io
import tarfile


def python_files(root, prefix):
    """The content of each file below the prefix that it seems to have been built for."""
    python, triplet = f"python{root.target.python_minor}", root.target.machine.triplet
    files = {
        f"bin/{python}": root.locate("/usr/bin/python3"),
        **{
            str(file.relative_to(layer / "usr")): file
            for layer in root.folders
            for folder in ("lib", "include")
            for file in sorted((layer / "usr" / folder / python).rglob("*"))
            if file.is_file() and file.suffix not in (".a", ".pyc") and file.name != "EXTERNALLY-MANAGED"
        },
        f"include/{python}/pyconfig.h": root.locate(f"/usr/include/{triplet}/{python}/pyconfig.h"),
    }
    contents = {name: file.read_bytes() for name, file in files.items()}
    for name in contents:
        if "/_sysconfigdata" in name:
            contents[name] = contents[name].replace(b"'/usr", f"'{prefix}".encode())
    return contents


def write_python_archive(root, path):
    """In python-build-standalone's layout: it was built for /install, by a compiler that no root has."""
    # With the same bytes in every run, the cache has its layer already.
    with gzip.GzipFile(path, "wb", 1, mtime=0) as file, tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in python_files(root, "/install").items():
            if "/_sysconfigdata" in name:
                content = content.replace(f"{root.target.machine.triplet}-gcc".encode(), b"clang")
            member = tarfile.TarInfo(f"python/{name}")
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return path
