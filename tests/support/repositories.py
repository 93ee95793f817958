"""Folders and git repositories that stand for a team's own code."""

import subprocess


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def pyproject(name, version="1.0", *dependencies, more=""):
    return f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(dependencies)}\n{more}'


def git(folder, *arguments):
    settings = ["user.name=tests", "user.email=tests@code.example", "protocol.file.allow=always"]
    command = ["git", "-C", folder, *(word for setting in settings for word in ("-c", setting)), *arguments]
    return subprocess.run(command, check=True, capture_output=True, errors="replace").stdout.strip()


def commit(folder, files, tag=None):
    """Write the files into a repository, which is made if need be, and return the new commit."""
    write_files(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Change something")
    if tag:
        git(folder, "tag", "-a", tag, "-m", tag)
    return git(folder, "rev-parse", "HEAD")
