"""The forms of `init` that need no corpus."""

import tomllib

from support.in_process import command

import abreast

CONFIG = """\
benchmark:
  models: [served-model]
  endpoint: {urls: ["http://127.0.0.1:9"], streaming: true}
  datasets: [{name: default, type: file, format: weka_trace, path: traces}]
  phases: [{name: profiling, type: concurrency, concurrency: 3, duration: 60}]
  made_up_setting: 1
"""


def test_a_harness_config_is_converted_and_what_is_left_behind_is_named(tmp_path):
    (tmp_path / "benchmark.yaml").write_text(CONFIG)
    (tmp_path / "sub").mkdir()
    done = command("init", "sub/recipe.toml", "--from", "benchmark.yaml", cwd=tmp_path)
    recipe = tomllib.loads((tmp_path / "sub/recipe.toml").read_text())
    assert (recipe["workload"]["traces"], recipe["load"]["concurrency"]) == ("../traces", [3])
    assert "Not carried over: benchmark.made_up_setting" in done.stderr


def test_the_routing_template_comes_with_routes_and_never_replaces_any(tmp_path):
    assert command("init", "--template", "routing", cwd=tmp_path).returncode == 0
    recipe, routes = tmp_path / "recipe.toml", tmp_path / "routes.toml"
    recipe.write_text(recipe.read_text().replace('"mmlu-redux"', '"builtin:routing"'))
    assert abreast.plan(recipe).requests == (180, 180)
    routes.write_text("mine")
    abreast.init(tmp_path / "second.toml", template="routing")
    assert routes.read_text() == "mine"
