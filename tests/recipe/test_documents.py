import re
from pathlib import Path

import msgspec
from support.recipes import saved

import abreast
from abreast.recipe import model
from abreast.recipe.load import load_recipe

MANUAL = Path(__file__).parents[2] / "docs/recipes.md"
GATEWAYS = MANUAL.with_name("gateways.md")  # has the settings of a gateway's file


def test_the_manual_names_every_setting():
    named = set(re.findall(r"`\[*(\w+)\]*`", MANUAL.read_text() + GATEWAYS.read_text()))
    tables = [t for t in model.Settings.__subclasses__() if t.__module__ == model.__name__]
    settings = {field.encode_name for table in tables for field in msgspec.structs.fields(table)}
    assert len(settings) > 60
    assert settings - named == set()


def test_the_manuals_examples_load_together(tmp_path):
    text = "\n".join(re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    assert abreast.plan(saved(tmp_path, text)).requests[0] > 0


def test_each_setting_that_the_starter_suggests_is_valid(tmp_path):
    starter = abreast.init(tmp_path / "starter.toml")
    assert abreast.plan(starter).warnings == []
    text, count = re.subn(r"(?m)^# (?=[\w.]+ = |\[\[)", "", starter.read_text())
    assert count > 15
    text = re.sub(r"\n(sessions|rounds) =", "\n#", text)  # others stand instead of these
    assert load_recipe(saved(tmp_path, text)).recipe.workload.tokenizer
    offline = text.replace("\ntokenizer =", "\n#")
    assert abreast.plan(saved(tmp_path, offline)).cost_usd
