"""Taking a file that `twine upload` or `uv publish` has sent. Its name becomes private."""

from pathlib import Path

from packaging.version import Version

from wheelfarm_common.index_pages.listing import parse_filename, project_name, read_version
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.catalogue.snapshots import own_release
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.publishing import is_new
from wheelfarm_master.manifests.locations import Location
from wheelfarm_master.operations.importing import Importer, Privacy
from wheelfarm_master.operations.requesting import OwnSource, Requests
from wheelfarm_master.own_sources.taking import take_snapshot


class AlreadyPublishedError(FarmError):
    """The farm has other bytes under that name."""


def take_upload(farm: Farm, path: Path, sha256: str, project: str, target: Target, token: str) -> str:
    """Import a wheel, or queue an sdist, and say which. The same file may come twice.

    `path` has the uploaded name, in a folder of its own.
    """
    name = project_name(project) or ""
    version, tags = parse_filename(path.name, name)
    if version is None:
        raise FarmError(
            f"{path.name} is not named as a wheel or an sdist of {project[:100]!r}",
            "Upload what `python -m build` has made.",
        )
    if tags is None:
        outcome = _queue_sdist(farm, path, name, version, target)
    elif target.rank(tags) is None:
        raise FarmError(
            f"{path.name} is not for {target.name}", "Upload only the sdist, and the farm builds it."
        )
    else:
        with farm.database.connect() as connection:
            try:
                is_new(connection, target, path.name, sha256)
            except FarmError as error:
                raise AlreadyPublishedError(f"File already exists. {error.cause}", error.remedy) from None
        Importer(farm).publish(path, path.name, target, Privacy.PRIVATE)
        outcome = "published"
    with farm.database.begin() as connection:
        record_action(connection, "upload", path.name, f"for {target.name}, with the token {token}")
    return f"{name} {version} on {target.name}: {outcome}"


def _queue_sdist(farm: Farm, path: Path, name: str, version: Version, target: Target) -> str:
    (scratch := path.with_name("snapshot")).mkdir()
    taken = take_snapshot(Location("path", str(path)), scratch)
    stated = taken.declaration
    if (project_name(stated.name), read_version(stated.version)) != (name, version):
        raise FarmError(f"The PKG-INFO of {path.name} does not say {name} {version}", "Make the sdist again.")
    with farm.database.begin() as connection:
        # This locks the project, so that of two uploads only the first counts.
        _, release_id = ensure_release(connection, name, version)
        earlier = own_release(connection, release_id)
        if earlier and earlier.snapshot.sha256 != taken.snapshot.sha256:
            raise AlreadyPublishedError(
                f"File already exists. The farm has another source of {name} {version}", "Raise the version."
            )
        farm.files.add(taken.path, taken.snapshot.sha256)
        requests = Requests(connection, farm.settings, farm.files)
        [result] = requests.own_sources([OwnSource(name, version, taken.snapshot)], target)
    return result.state
