"""Warnings that were stored before they had codes."""

import importlib
import json

from sqlalchemy import text

EARLIER = {
    "The wheel was not examined, so it may need Debian packages that are not named here.": "not-checked",
    "Upstream's wheel for PCs bundles avif, which this one does not use.": "absent-feature",
    "Upstream's wheel for PCs has the compiled a._b, and this one does not.": "absent-extension",
    "a needs the Python module b, which its dependencies do not bring.": "missing-module",
    "a._b links, and objects to the machine that built it: RuntimeError": "import-fails",
    "a/b.so is aligned for small pages, and may not load with a Pi 5's 16 KiB pages.": "small-pages",
}


def test_each_gets_its_code(farm):
    migration = importlib.import_module("wheelfarm_migrations.versions.0012_warning_codes")
    with farm.database.begin() as connection:
        connection.execute(text("CREATE TEMPORARY TABLE attempts (id serial, report jsonb) ON COMMIT DROP"))
        reports = [json.dumps({"warnings": list(EARLIER)}), json.dumps({"warnings": []}), None]
        connection.execute(text("INSERT INTO attempts (report) VALUES (:a)"), [{"a": x} for x in reports])
        connection.execute(text(migration._CHANGES))
        codes = connection.scalars(text("SELECT report -> 'warning_codes' FROM attempts ORDER BY id")).all()
    assert codes == [list(EARLIER.values()), None, None]
