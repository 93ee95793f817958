"""A code for each stored warning, chosen by the words that earlier releases used."""

from alembic import op

revision = "0012"
down_revision = "0011"

_CHANGES = """
UPDATE attempts SET report = report || jsonb_build_object('warning_codes', (
    SELECT jsonb_agg(CASE
        WHEN sentence ~ '^The wheel was not examined|^[^ ]+ was not examined|^What links with'
            THEN 'not-checked'
        WHEN sentence ~ '^Upstream.s wheel for PCs bundles|^It was built without' THEN 'absent-feature'
        WHEN sentence ~ '^Upstream.s wheel for|^Its Cython code|^An optional extension'
            THEN 'absent-extension'
        WHEN sentence ~ '^The build looks at its hardware' THEN 'assumed-board'
        WHEN sentence ~ '^The wheel holds no files' THEN 'empty-wheel'
        WHEN sentence ~ '^It looks for' THEN 'missing-library'
        WHEN sentence ~ '^Can.t load' THEN 'unloadable-binary'
        WHEN sentence ~ '^In [^ ]+[.]whl, ' THEN 'foreign-code'
        WHEN sentence ~ 'is aligned for small pages' THEN 'small-pages'
        WHEN sentence ~ 'was built without PY_SSIZE_T_CLEAN' THEN 'int-lengths'
        WHEN sentence ~ 'needs the Python module|lacks its own module' THEN 'missing-module'
        ELSE 'import-fails'
    END ORDER BY position)
    FROM jsonb_array_elements_text(report -> 'warnings') WITH ORDINALITY AS stored (sentence, position)
))
WHERE report -> 'warnings' ->> 0 IS NOT NULL;
"""


def upgrade() -> None:
    op.execute(_CHANGES)
