import pytest
from support.command import abreast as command
from support.command import read_lines
from support.gym_folders import (
    CONDITION,
    FAILURES,
    INPUTS,
    METRICS,
    ROLLOUTS,
    ROUTES,
    STATS,
    edit_json,
    edit_lines,
    key_of,
    text_under,
    use,
    write_folder,
)

import abreast


def rows(name, change):
    return lambda folder: edit_lines(folder / name, change)


def first(name, **changes):
    return rows(name, lambda found: found[0].update(changes))


def document(name, **changes):
    return lambda folder: edit_json(folder / name, **changes)


def text(name, content):
    return lambda folder: (folder / name).write_text(content)


def absent(name):
    return lambda folder: (folder / name).unlink()


def again(*rewards):
    return lambda folder: write_folder(folder, rewards)


def warmer(found):
    found[2]["responses_create_params"]["temperature"] = 1


def second_model(found):
    found[0]["ng_model_call_capture"]["calls"].append({"model": "other"})


DAMAGE = {
    "Gym hosted this proxy itself": document(CONDITION, mode="hosted"),
    "no gym_revision": document(CONDITION, proxy_provenance=None),
    "no switchyard_revision": document(CONDITION, proxy_provenance={"gym_revision": "0.7.0"}),
    "another `switchyard_revision`": document(
        CONDITION, proxy_provenance={"gym_revision": "0.7.0", "switchyard_revision": "0.2.0"}
    ),
    "routes.toml: is not byte for byte": text("routes.toml", ROUTES + "\n"),
    "rollouts.jsonl:1: this is not a JSON object": text(ROLLOUTS, "[]\n"),
    "inputs.jsonl:1: this is not a JSON object": text(INPUTS, '{"_ng_task_index": 0, "_ng'),
    "Expected `int`, got `str`": first(ROLLOUTS, _ng_task_index="0"),
    "Expected `int`, got `bool`": first(ROLLOUTS, _ng_rollout_index=False),
    "field `_ng_task_index`": rows(INPUTS, lambda found: found[0].pop("_ng_task_index")),
    "rollouts.jsonl:4: task 0, repeat 0 occurs twice": rows(ROLLOUTS, lambda r: r.append(r[0])),
    "inputs.jsonl:5: task 0, repeat 1 occurs twice": rows(INPUTS, lambda r: r.append(r[1])),
    "failures.jsonl:2: task 1, repeat 1 occurs twice": rows(FAILURES, lambda r: r.append(r[0])),
    "failures.jsonl:1: task 0, repeat 0 occurs twice": first(FAILURES, **key_of(0, 0)),
    "task 2, repeat 0 was not asked in": again("11", "11", "11"),
    "task 0, repeat 1 is absent, but was asked in": again("1", "1"),
    "task 1, repeat 0 has another `responses_create_params.temperature`": rows(INPUTS, warmer),
    "task 0, repeat 0 has another `expected_answer`": first(INPUTS, expected_answer="B"),
    "rollouts.jsonl:1: task 7, repeat 0 is not among": first(ROLLOUTS, _ng_task_index=7),
    "failures.jsonl:1: task 7, repeat 1 is not among": first(FAILURES, _ng_task_index=7),
    "no rollout completed both": again("FF", "-1"),
    ": task 0, repeat 0 has no finite reward": first(ROLLOUTS, reward=float("nan")),
    "0, repeat 0 has no finite reward": first(ROLLOUTS, reward=float("inf")),
    "has no finite reward": first(ROLLOUTS, reward=None),
    "has the reward 2": first(ROLLOUTS, reward=2),
    "no captured tokens": rows(ROLLOUTS, lambda found: found[0].pop("ng_model_call_capture")),
    "answered by several models": rows(ROLLOUTS, second_model),
    "was asked another question": first(ROLLOUTS, responses_create_params={"input": "Who?"}),
    "not Switchyard's stats page": text(STATS, "{}"),
    **{f"{name}: is missing": absent(name) for name in (INPUTS, CONDITION, STATS, METRICS)},
    "routes.toml: is missing": absent("routes.toml"),
}


@pytest.fixture
def pair(tmp_path):
    return [write_folder(tmp_path / name, ["10", "1F"]) for name in ("fixed", "routed")]


@pytest.mark.parametrize("words", DAMAGE)
def test_folders_that_cannot_be_compared_leave_evidence_and_no_result(pair, tmp_path, words):
    DAMAGE[words](pair[1])
    out = tmp_path / "run"
    with pytest.raises(abreast.EvidenceError) as refusal:
        abreast.import_gym(pair, out=out, max_missing=1)
    assert words in str(refusal.value)
    assert sorted(path.name for path in out.iterdir()) == ["REFUSED.txt", "logs"]
    assert words.lstrip(":") in (out / "REFUSED.txt").read_text()
    assert ROLLOUTS in (out / "logs/routed/sources.txt").read_text()
    kept = text_under(out)
    assert [word for word in ("ferry", "lighthouse", str(tmp_path)) if word in kept] == []


OTHER_PAGE = 'switchyard_requests_total{model="big"} 2\nswitchyard_total_requests 3\n'


@pytest.mark.parametrize(
    ("damage", "words", "left_out"),
    [
        (document(STATS, models={"big": use(9)}), "9 answers, but Gym captured 3", "statistics"),
        (document(STATS, models={"big": use(2)}), "2 answers, but Gym captured 3", "statistics"),
        (document(STATS, models={"big": use(0), "small": use(3)}), "by `big`", "statistics"),
        (text(METRICS, "switchyard_build_info 1\n"), "is cut short", "fail-opens"),
        (text(METRICS, OTHER_PAGE), "another proxy's", "fail-opens"),
        (first(ROLLOUTS, extracted_answer="C"), "1 rewards are not what", None),
    ],
)
def test_what_does_not_fit_the_rollouts_is_said_and_never_counted(
    pair, tmp_path, damage, words, left_out
):
    damage(pair[1])
    summary = abreast.import_gym(pair, out=tmp_path / "run", max_missing=1).summary
    point = summary.points[1]
    assert any(words in note for note in summary.notes)
    assert summary.comparisons[0].pairs == 3
    assert (point.routing is None) == point.usd_per_correct_is_lower_bound
    assert (point.routing is None) == (left_out == "statistics")
    assert (point.routing is None or point.routing.fail_opens is None) == bool(left_out)


def test_tasks_with_unlike_numbers_of_repeats_are_refused(tmp_path):
    folders = [write_folder(tmp_path / name, ["10", "1"]) for name in ("fixed", "routed")]
    with pytest.raises(abreast.EvidenceError, match="task 1 has 1 of 2 repeats"):
        abreast.import_gym(folders, out=tmp_path / "run")


def test_a_refusal_exits_with_3_shows_the_rows_and_can_never_be_reported(pair, tmp_path):
    edit_lines(pair[1] / ROLLOUTS, lambda found: found.append(found[0]))
    out = tmp_path / "run"
    done = command("import", "gym", *pair, "--out", out)
    assert (done.returncode, done.stdout) == (3, "")
    assert "occurs twice" in done.stderr
    outline = read_lines(out / "logs/routed/rollouts.outline.jsonl")
    assert outline[3] == outline[0] != outline[1]
    with pytest.raises(abreast.InputError, match="this is not a run folder"):
        abreast.summarise(out)
