"""From the releases that a command delivers to its lock file."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from wheelfarm_common.index_pages.listing import ListedFile
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.page import file_path
from wheelfarm_master.manifests.resolver import Resolution
from wheelfarm_master.operations.building.lock_file import (
    BuildNote,
    Lock,
    LockedRelease,
    LockedWheel,
    make_lock,
)
from wheelfarm_master.operations.building.lock_formats import (
    is_pylock,
    pylock_text,
    requirements_text,
    write_lock,
)
from wheelfarm_master.operations.building.planned_build import PlannedBuild
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.operations.building.wheelhouse import Wheel, folder_of
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels


@frozen
class Delivered:
    """A release that a device can install."""

    build: PlannedBuild
    result: JobResult

    @property
    def wheels(self) -> tuple[Wheel, ...]:
        if self.result.state is State.UPSTREAM and not self.result.wheels and self.build.upstream_wheel:
            return (self.build.upstream_wheel,)
        return self.result.wheels


@frozen
class Locker:
    settings: Settings
    downloads: UpstreamWheels
    reading: Reading

    def releases(
        self, delivered: Sequence[Delivered], resolutions: Mapping[str, Resolution]
    ) -> tuple[LockedRelease, ...]:
        return tuple(self._release(each, resolutions[each.build.target.name]) for each in delivered)

    def lock(self, releases: Sequence[LockedRelease], debian_packages: Mapping[str, Collection[str]]) -> Lock:
        path = self.reading.request.lock
        names_files = path is not None and is_pylock(path)
        return make_lock(releases, self.reading.manifest.devices, debian_packages, names_files=names_files)

    def write(self, lock: Lock, path: Path) -> None:
        index = f"{self._farm_url}/{self.reading.manifest.targets[0].name}/simple/"
        write_lock(path, pylock_text(lock, index) if is_pylock(path) else requirements_text(lock))

    def _release(self, delivered: Delivered, resolution: Resolution) -> LockedRelease:
        build, result = delivered.build, delivered.result
        note = build.note
        if note is None and result.wheels:
            tools = tuple(sorted(result.build_requirements))
            note = BuildNote(result.wheels[0].filename, build.listing.is_private, build.recipe_digest, tools)
        return LockedRelease(
            build.name,
            str(result.version),
            build.target,
            machines=resolution.releases[build.name, build.version],
            extras=resolution.extras.get(build.name, ()),
            wheels=tuple(self._wheel(wheel, build.target) for wheel in delivered.wheels),
            note=note,
        )

    def _wheel(self, wheel: Wheel, target: Target) -> LockedWheel:
        if isinstance(wheel, ListedFile):
            # Some indexes list only an md5, or nothing, and installers accept neither in a lock file.
            sha256 = wheel.hashes.get("sha256", "").lower() or hash_file(self.downloads.files.result(wheel))
            location = wheel.url
        else:
            sha256, location = wheel.sha256, f"{self._farm_url}/{file_path(wheel.sha256, wheel.filename)}"
        request = self.reading.request
        if request.out and request.lock:
            copy = folder_of(target, request.out, self.reading.manifest.targets) / wheel.filename
            location = os.path.relpath(copy, request.lock.parent)
        return LockedWheel(sha256, wheel.filename, location)

    @property
    def _farm_url(self) -> str:
        settings = self.settings
        if settings.public_url:
            return settings.public_url.rstrip("/")
        return f"{'https' if settings.tls_certificate else 'http'}://{settings.http.from_this_machine}"
