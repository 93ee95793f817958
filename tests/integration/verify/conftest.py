from tests.support.prebuilt import prebuilt  # noqa: F401
