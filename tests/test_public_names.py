import asyncio
import pkgutil

import pytest
from support.command import write_recipe

import abreast


def test_no_public_name_is_also_a_package_that_would_replace_it_once_imported():
    packages = {module.name for module in pkgutil.iter_modules(abreast.__path__)}
    assert packages & set(abreast.__all__) == set()


def test_a_run_inside_an_event_loop_is_refused_before_it_writes_and_works_in_a_thread(
    tmp_path, yardstick
):
    recipe, out = write_recipe(tmp_path, {"only": yardstick.url()}), tmp_path / "run"

    async def notebook():
        with pytest.raises(abreast.InputError, match="in a thread"):
            abreast.run(recipe, out=out)
        assert not out.exists()
        return await asyncio.to_thread(abreast.run, recipe, out=out)

    assert asyncio.run(notebook()).summary.verdict == "pass"
