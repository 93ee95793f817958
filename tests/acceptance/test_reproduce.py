"""`wheelfarm reproduce`, with real builds."""

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.projects import project_files, write_sdist
from tests.support.wheels import make_wheel

# It writes the version of a build requirement and a recipe's variable into its wheel.
SETUP = """
import os, pathlib, time, setuptools, tool
facts = [tool.__version__, os.environ["FLAVOUR"], time.time() if os.environ["FLAVOUR"] == "dated" else 0]
pathlib.Path("facts.py").write_text(repr(facts))
setuptools.setup(py_modules=["facts", "plain"])
"""
PYPROJECT = '[build-system]\nrequires = ["setuptools", "tool"]\n'


def test_a_wheel_is_built_again_from_its_recorded_inputs_and_nothing_is_published(
    upstream, environment, building_farm, tmp_path
):
    upstream.pass_through("pip", "setuptools")
    upstream.add(make_wheel(tmp_path, "tool", "1.0"))
    files = project_files("broken/base") | {"setup.py": SETUP, "pyproject.toml": PYPROJECT}
    upstream.add(write_sdist(tmp_path / "sdist", "broken", "1.0", files))
    (recipe := tmp_path / "home/recipes/broken.toml").parent.mkdir(parents=True)
    for flavour in ("plain", "dated"):
        recipe.write_text(f'environment = {{ FLAVOUR = "{flavour}" }}')
        wheelfarm(environment, "build", "broken")
    published = wheelfarm_json(environment, "list")

    upstream.add(make_wheel(tmp_path, "tool", "2.0"))
    recipe.write_text('environment = { FLAVOUR = "third" }')
    assert "the same bytes" in wheelfarm(environment, "reproduce", published[0]["filename"]).stdout
    differing = wheelfarm(environment, "reproduce", "broken", status=1).stdout.splitlines()
    assert differing[0].startswith("broken-1.0-1-py3-none-any.whl")
    assert differing[1:] == ["  facts.py: other content"]
    assert wheelfarm_json(environment, "list") == published
