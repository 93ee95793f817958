"""Taking other machines' copies of a library out of a wheel: many sdists bundle one for each."""

import copy
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from wheelfarm_common.model.targets import Target
from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import (
    WheelArchive,
    format_record,
    open_wheel,
    read_record,
    unhashed_paths,
)
from wheelfarm_slave.sandbox.host_programs import writing_to

_LIBRARY = re.compile(r"(?:^|/)(lib[^/.]+)[^/]*\.so[.\d]*$")


def trim(wheel: Path, target: Target) -> list[str]:
    """Rewrite the wheel without them, and give their names. A wheel for any platform has to keep them all."""
    with open_wheel(wheel) as archive:
        spare = [] if wheel.name.endswith("-any.whl") else _spare_copies(archive, target)
        if not spare:
            return []
        record_path, trimmed = f"{archive.dist_info}/RECORD", wheel.with_suffix(".trimmed")
        # Signatures are over the old RECORD.
        dropped = {*spare, *unhashed_paths(archive)} - {record_path}
        record = format_record(each for each in read_record(archive).values() if each.path not in dropped)
        with writing_to(wheel.parent), zipfile.ZipFile(trimmed, "w") as result:
            for name, member in archive.files.items():
                if name == record_path:
                    result.writestr(copy.copy(member), record)
                elif name not in dropped:
                    with result.open(copy.copy(member), "w") as stream:
                        stream.writelines(archive.chunks(name))
    trimmed.replace(wheel)
    return spare


def _spare_copies(archive: WheelArchive, target: Target) -> list[str]:
    """Libraries that the target can't load, where the wheel has one of the same name that it can."""
    usable, foreign = set(), {}
    for name in archive.files:
        if library := _LIBRARY.search(name):
            with suppress(elf.MalformedElfError), archive.stream(name) as stream:
                if elf.read_elf(stream).misfit(target.architecture):
                    foreign[name] = library[1]
                else:
                    usable.add(library[1])
    return [name for name, stem in foreign.items() if stem in usable]
