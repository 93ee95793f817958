"""Advisories in OSV's format. They are made up, and describe no real flaw."""

import json
import zipfile


def advisory(identifier, name, *events, ecosystem="PyPI", versions=(), urgency=None, **fields):
    """Each event is a pair such as ("fixed", "1.2")."""
    affected = {"package": {"ecosystem": ecosystem, "name": name}, "versions": list(versions)}
    if events:
        affected["ranges"] = [{"type": "ECOSYSTEM", "events": [dict([event]) for event in events]}]
    if urgency:
        affected["ecosystem_specific"] = {"urgency": urgency}
    return {"id": identifier, "modified": "2026-01-01T00:00:00Z", "affected": [affected], **fields}


def fixed_in(identifier, name, version, **fields):
    return advisory(identifier, name, ("introduced", "0"), ("fixed", version), **fields)


def write_feed(path, *advisories):
    """A zip file like OSV's all.zip."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for each in advisories:
            archive.writestr(f"{each['id']}.json", json.dumps(each))
    return path
