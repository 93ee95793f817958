"""Releases in memory, for the resolver to choose from."""

from packaging.version import Version


class Index:
    """Releases as "name version", each with its dependencies, or with None while it has no wheel."""

    def __init__(self, releases):
        self._projects = {}
        for release, needs in releases.items():
            name, version = release.split()
            self._projects.setdefault(name, {})[Version(version)] = needs

    def expect(self, wants):
        pass

    def versions(self, name, specifier):
        return iter(sorted(specifier.filter(self._projects.get(name, ())), reverse=True))

    def dependencies(self, name, version):
        return self._projects[name][version]
