import io
import json

import arro3.io
import pytest
from support.hub import running_hub

from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.loading import open_tasks
from abreast.workload.tasks.sources import fetch_tasks, hub_address

REDUX = "edinburgh-dawg/mmlu-redux-2.0"
COMMIT = "372ea425445d51e1ba1188c56e5e893f8138621f"


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "hf") as hub:
        yield hub


def shard(subject):
    rows = [
        {"question": f"{subject} {n}", "choices": list("wxyz"), "answer": 2}
        | {"error_type": verdict, "correct_answer": correction}
        for n, (verdict, correction) in enumerate([("ok", None), ("wrong_groundtruth", "1")])
    ]
    data, file = "\n".join(map(json.dumps, rows)).encode(), io.BytesIO()
    schema = arro3.io.infer_json_schema(io.BytesIO(data))
    arro3.io.write_ipc_stream(arro3.io.read_json(io.BytesIO(data), schema), file)
    return file.getvalue()


def opened(setting):
    fetched = fetch_tasks(hub_address(setting))
    return fetched.address, open_tasks(fetched, WorkloadSettings(tasks=setting), 42)


def test_the_short_name_fetches_the_tables_of_a_pinned_commit_once(hub):
    shards = {f"{name}/data-00000-of-00001.arrow": shard(name) for name in ("anatomy", "virology")}
    others = dict.fromkeys(["README.md", "anatomy/state.json", "anatomy/dataset_info.json"], "{}")
    hub.publish(REDUX, shards | others, ref=COMMIT)
    address, found = opened("mmlu-redux")
    assert address == f"hf://datasets/{REDUX}@{COMMIT}"
    assert sorted((task.subject, task.question, task.answer) for task in found.tasks) == [
        ("anatomy", "anatomy 0", "C"),
        ("virology", "virology 0", "C"),
    ]
    assert found.left_out == {"wrong_groundtruth": 2}
    assert hub.downloads() == ["README.md", *shards]
    hub.down = True
    assert opened("mmlu-redux") == (address, found)
    hub.down = False
    assert list(opened(f"{address}/anatomy")[1].ids_by_subject()) == ["anatomy"]


def test_only_the_test_split_is_fetched(hub):
    splits = ("train", "validation", "test")
    files = {f"data/{name}-00000-of-00001.csv": f"question,answer\n{name},yes\n" for name in splits}
    hub.publish("someone/quiz", files)
    _, found = opened("hf://datasets/someone/quiz")
    assert [(task.subject, task.question) for task in found.tasks] == [("general", "test")]
    assert hub.downloads() == ["data/test-00000-of-00001.csv"]


def test_the_short_name_takes_a_revision_and_is_not_a_prefix():
    assert hub_address("mmlu-redux@main") == f"hf://datasets/{REDUX}@main"
    assert hub_address("./mmlu-redux") is hub_address("mmlu-redux.csv") is None
