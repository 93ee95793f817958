"""Wheels for a fleet: from the files that list its needs to a wheelhouse that installs offline."""
