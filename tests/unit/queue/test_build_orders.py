import pytest

from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.builds import BuildOrder, Sdist
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_master.config import recipe_files
from wheelfarm_master.config.recipe_files import WrittenRecipe, operator_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.queue.build_orders import with_recipes, write_task
from wheelfarm_master.queue.claims import Job
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.transitions import Standing

ORDER = BuildOrder("a", "1", BUILT_IN_TARGETS["bookworm-armv7l"], Sdist("a-1.tar.gz", ""), "")
NONE, FORBIDDING = WrittenRecipe(), WrittenRecipe(forbids_period_tools=True)
PERIOD = Recipe(period_tools=True)


@pytest.fixture
def read(tmp_path):
    (tmp_path / "recipes").mkdir()

    def read(text, filename="my-lib.toml"):
        (tmp_path / "recipes" / filename).write_text(text)
        return operator_recipe(Settings(tmp_path), "my-lib", "1.0", "bookworm-armv7l")

    return read


def test_the_shipped_recipe_gives_way_to_the_learned_one_and_to_the_operators():
    shipped = Recipe(("libz-dev",), environment={"A": "s", "B": "s", "C": "s", "CFLAGS": "-s"}, timeout=5)
    learned = Recipe(environment={"B": "l"}, options=BuildOptions(c_flags=("-l",)))
    operators = Recipe(("libffi-dev",), environment={"C": "o"})
    order = with_recipes(ORDER, WrittenRecipe(shipped), learned, WrittenRecipe(operators))
    assert order.recipe.environment == {"A": "s", "C": "o", "CFLAGS": "-s"}
    assert order.recipe.debian_packages == ("libz-dev", "libffi-dev")
    assert (order.learned, order.limits.timeout) == (learned, 5)


@pytest.mark.parametrize(
    ("shipped", "learned", "operators", "used", "allowed"),
    [
        (NONE, PERIOD, NONE, True, True),
        (NONE, PERIOD, FORBIDDING, False, False),
        (WrittenRecipe(PERIOD), Recipe(), FORBIDDING, False, False),
        (FORBIDDING, Recipe(), NONE, False, False),
        (FORBIDDING, Recipe(), WrittenRecipe(PERIOD), True, True),
    ],
)
def test_the_last_word_on_period_tools_holds(shipped, learned, operators, used, allowed):
    order = with_recipes(ORDER, shipped, learned, operators)
    assert ((order.recipe | order.learned).period_tools, order.period_tools_allowed) == (used, allowed)


def test_a_later_section_can_turn_period_tools_off(read):
    assert read("period_tools = true\n[[when]]\nversions = '>=1'\nperiod_tools = false") == FORBIDDING


@pytest.mark.parametrize("filename", ["MY_LIB.TOML", "my.lib.Toml", "my-lib .toml"])
def test_a_recipe_is_found_however_its_name_is_spelled(read, filename):
    assert read("timeout = 5", filename).recipe.timeout == 5


@pytest.mark.parametrize(
    "filename", ["my-lib.toml.txt", "my_lib.yaml", "my-lib==1.0.toml", "my_lib-1.0.toml", "my-lib (1).toml"]
)
def test_a_wrongly_named_recipe_is_refused(read, filename):
    with pytest.raises(UsageError, match=r"as my-lib\.toml"):
        read("timeout = 5", filename)


@pytest.mark.parametrize("filename", ["my-lib.toml~", "my-lib.toml.bak", "my-lib.patch", "other.yaml"])
def test_other_files_may_lie_beside_the_recipes(read, filename):
    assert read("timeout = 5", filename) == NONE


def test_a_recipes_folder_that_cannot_be_listed_is_an_error(tmp_path):
    (tmp_path / "recipes").write_text("timeout = 5")
    with pytest.raises(UsageError, match="Can't read"):
        operator_recipe(Settings(tmp_path), "my-lib", "1.0", "bookworm-armv7l")


def test_only_what_applies_to_a_build_changes_the_digest(read):
    digest = read("timeout = 5").digest
    assert read("# why\ntimeout=5\n[[when]]\nversions = '>2'\nmemory_mb = 9").digest == digest
    assert (
        len({digest, read("timeout = 6").digest, read("period_tools = false").digest, read("").digest}) == 4
    )


def test_every_shipped_recipe_is_valid_and_says_why_it_exists(tmp_path):
    assert recipe_files.SHIPPED_FOLDER.is_dir()
    for file in recipe_files.shipped_files().values():
        assert recipe_files.read_sections(file, Settings(tmp_path))
        assert file.read_text().startswith("#")


def test_the_setting_bundles_for_every_project(tmp_path):
    settings = Settings(tmp_path, bundle_libraries=True)
    place = (1, 1, 1, "a", "1.0", settings.default_target, Standing(State.BUILDING), Audience.EVERYONE)
    job = Job(*place, 0, ORDER.sdist, None, None, Recipe(), {})
    assert write_task(settings, job, WrittenRecipe(), 0).order.recipe.bundle_libraries
