"""Running a project's own tests against its installed wheel."""
