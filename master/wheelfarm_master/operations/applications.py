"""The wheels that a lock file brings to a device, from the farm's records alone. Nothing is built."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.inventory import Library
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.targets import Target
from wheelfarm_master.audits.wheels import Selection, all_wheels
from wheelfarm_master.catalogue.choice import is_pin
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.contents import WheelContents, WheelRecord
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.locations import KnownIndexes


@dataclass(frozen=True)
class Application:
    name: str
    target: Target
    wheels: Sequence[WheelContents]
    own_libraries: Sequence[Library]
    """The Debian packages that its file names, beyond those of its wheels."""
    unchecked: Sequence[str]


def read_application(farm: Farm, files: Sequence[Path], target: Target) -> Application:
    draft = ManifestDraft([target], indexes=KnownIndexes.of(farm.settings))
    read_files(draft, files)
    manifest = draft.finish()
    specs = manifest.specs(target)
    known: list[WheelContents] = []
    if specs:
        selection = Selection(specs, [target.name])
        known += all_wheels(farm.database, farm.files, farm.settings.keep_deleted, selection, lambda _: None)
    wheels = [
        _locked_wheel(spec, manifest.locked_digests(target, spec.name), known, target) for spec in specs
    ]
    return Application(files[0].name, target, wheels, (), draft.problems)


def _locked_wheel(
    spec: Spec, digests: Collection[str], known: Sequence[WheelContents], target: Target
) -> WheelContents:
    """The build that the hashes name, withdrawn or not, since devices have it. Else what they would get."""
    version = _pinned_version(spec)
    own = [each for each in known if each.name == spec.name and Selection([spec]).has(each)]
    locked = [each for each in own if f"sha256:{each.sha256}" in digests]
    offered = [each for each in own if each.withdrawal is None and _may_stand_for(each, digests)]
    if locked or offered:
        return max(locked or offered, key=_preference)
    is_private = any(each.private for each in own)
    return WheelContents(spec.name, version, target.name, "", "", (), is_private, None, None, None)


def _pinned_version(spec: Spec) -> str:
    for part in spec.specifier:
        if is_pin(type(spec.specifier)(str(part))):
            try:
                return str(Version(part.version))
            except InvalidVersion:
                break
    raise UsageError(f"{spec} is not pinned", "Lock it first, with `wheelfarm build -r FILE --lock LOCK`.")


def _may_stand_for(wheel: WheelContents, digests: Collection[str]) -> bool:
    """A lock that another tool wrote has the hash of the sdist from which the farm's wheel was built."""
    return not digests or (
        wheel.inventory is not None and f"sha256:{wheel.inventory.source_sha256}" in digests
    )


def _preference(wheel: WheelContents) -> tuple[int, bool]:
    return (wheel.build_number, not wheel.armv6_copy) if isinstance(wheel, WheelRecord) else (-1, True)
