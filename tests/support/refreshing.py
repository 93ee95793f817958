"""The operations on one project, for a test that has a whole farm."""

from wheelfarm_master.operations import refresh


def refresh_project(farm, name, **options):
    return refresh.refresh_project(farm.database, farm.settings, name, **options)


def watch_project(farm, name, targets, **options):
    return refresh.watch_project(farm.database, farm.settings, name, targets, **options)


def request_release(farm, spec, target, **options):
    return refresh.request_release(farm.database, farm.files, farm.settings, spec, target, **options)
