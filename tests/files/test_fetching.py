"""The real hub client against a stand-in on loopback."""

import shutil

import pytest
from huggingface_hub import constants
from support.hub import TOKEN
from support.made_traces import call, jsonl, trace

from abreast.errors import InputError
from abreast.files.hub import HubAddress, download_tokenizer, fetch_dataset
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.sources import fetch_traces

ADDRESS = "hf://datasets/lab/set"
FILES = {"README.md": "card", "traces.jsonl": "one", "stats.json": "{}", "plots/a.png": "plot"}


def contents(fetched):
    return {file.relative_to(fetched.path).as_posix(): file.read_text() for file in fetched.files}


def text(address):
    [file] = fetch_traces(address).files
    return file.read_text()


def test_only_the_traces_and_the_card_are_fetched_and_the_address_is_pinned(hub, capsys):
    commit = hub.publish("lab/set", FILES)
    fetched = fetch_traces(ADDRESS)
    assert contents(fetched) == {"traces.jsonl": "one"}
    assert (fetched.address, fetched.card.read_text()) == (f"{ADDRESS}@{commit}", "card")
    assert hub.downloads() == ["README.md", "traces.jsonl"]
    printed = capsys.readouterr()
    assert (printed.out, printed.err) == ("", "Downloading traces.jsonl (0.0 MB) from lab/set.\n")


def test_the_files_are_just_those_wanted_whatever_was_fetched_before(hub):
    commit = hub.publish("lab/set", {"a/[1].csv": "1", "a/b/2.csv": "2", "ab/3.csv": "3"})
    assert contents(fetch_dataset(ADDRESS, lambda names: names[:1])) == {"a/[1].csv": "1"}
    assert len(contents(fetch_dataset(ADDRESS, list))) == 3
    part = fetch_dataset(f"{ADDRESS}/a/", list)
    assert contents(part) == {"[1].csv": "1", "b/2.csv": "2"}
    assert part.address == f"{ADDRESS}@{commit}/a"
    assert text(f"{ADDRESS}/ab/3.csv") == "3"
    assert len(hub.downloads()) == 3


def test_a_corpus_leaves_out_the_other_files_of_the_cache(hub):
    files = {f"{name}.jsonl": jsonl(trace(call(0, [1]), id=name)) for name in "ab"}
    hub.publish("lab/set", files | {"info.json": "{}"})
    fetch_dataset(ADDRESS, list)
    with open_corpus(fetch_traces(ADDRESS)) as corpus:
        assert ([info.id for info in corpus.traces], corpus.notes) == (["a", "b"], [])


@pytest.mark.parametrize("listing", ["kept", "deleted"])
@pytest.mark.parametrize("is_pinned", [True, False])
def test_half_a_download_is_no_corpus(hub, tmp_path, is_pinned, listing):
    commit = hub.publish("lab/set", {"a.jsonl": "a", "b.jsonl": "b"})
    address = f"{ADDRESS}@{commit}" if is_pinned else ADDRESS
    assert text(f"{address}/a.jsonl") == "a"
    hub.lost.add("b.jsonl")
    with pytest.raises(InputError, match="not in the cache"):
        fetch_traces(address)
    if listing == "deleted":  # as in a cache that an older client filled
        (tmp_path / "hf/hub").rename(tmp_path / "moved")
        shutil.rmtree(tmp_path / "moved/datasets--lab--set/trees")
        constants.HF_HUB_CACHE = str(tmp_path / "moved")  # the client remembers listings by path
    hub.down, hub.lost = True, set()
    with pytest.raises(InputError, match="not in the cache"):
        fetch_traces(address)
    hub.down = False
    assert contents(fetch_traces(address)) == {"a.jsonl": "a", "b.jsonl": "b"}


def test_traces_in_a_subfolder_are_found_unless_there_are_several(hub):
    hub.publish("lab/set", {"info.json": "{}", "data/a.jsonl": "a", "data/b.jsonl.gz": "b"})
    assert contents(fetch_traces(ADDRESS)) == {"data/a.jsonl": "a", "data/b.jsonl.gz": "b"}
    hub.publish("lab/set", {"big/traces.jsonl": "a", "small/traces.jsonl": "b"})
    with pytest.raises(InputError, match="several folders: big, small"):
        fetch_traces(ADDRESS)
    assert text(f"{ADDRESS}/small") == "b"


def test_each_revision_gives_its_own_files(hub):
    first = hub.publish("lab/set", {"traces.jsonl": "first"})
    assert text(ADDRESS) == "first"
    hub.publish("lab/set", {"traces.jsonl": "second"})
    hub.publish("lab/set", {"traces.jsonl": "proposed"}, ref="refs/pr/1")
    expected = {"": "second", f"@{first[:7]}": "first", "@refs/pr/1/traces.jsonl": "proposed"}
    assert {end: text(ADDRESS + end) for end in expected} == expected


def test_a_cached_commit_needs_no_network(hub, capsys):
    hub.publish("lab/set", FILES)
    fetched = fetch_traces(ADDRESS)
    hub.requests.clear()
    capsys.readouterr()
    assert fetch_traces(fetched.address) == fetched
    assert (hub.requests, capsys.readouterr().err) == ([], "")


@pytest.mark.parametrize("outage", ["down", "offline mode"])
def test_a_branch_falls_back_to_the_cache_and_says_so(hub, capsys, outage):
    hub.publish("lab/set", FILES)
    fetched = fetch_traces(ADDRESS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*((hub, "down") if outage == "down" else (constants, "HF_HUB_OFFLINE")), True)
        assert fetch_traces(ADDRESS) == fetched
        assert f"uses the cached {fetched.address}" in capsys.readouterr().err
        for uncached in (f"{ADDRESS}/stats.json", "hf://datasets/lab/other"):
            with pytest.raises(InputError, match=r"not in the cache.*`hf download lab/"):
                fetch_traces(uncached)


@pytest.mark.parametrize("name", ["traces.jsonl", "stats.json"])
def test_damage_is_caught_on_arrival_and_in_the_cache(hub, capsys, name):
    hub.publish("lab/set", FILES)
    hub.garbled.add(name)
    with pytest.raises(InputError, match=f"{name} arrived damaged"):
        fetch_traces(f"{ADDRESS}/{name}")
    hub.garbled.clear()
    fetched = fetch_traces(f"{ADDRESS}/{name}")
    assert fetched.path.read_text() == FILES[name]
    capsys.readouterr()
    fetched.path.resolve().chmod(0o600)
    fetched.path.write_text(FILES[name][::-1])
    assert text(fetched.address) == FILES[name]
    assert capsys.readouterr().err.count(f"The copy of {name} is damaged") == 1


def test_a_gated_data_set_needs_a_token(hub, monkeypatch):
    hub.publish("lab/set", FILES)
    hub.gated.add("lab/set")
    with pytest.raises(InputError, match=r"is gated.*datasets/lab/set.*HF_TOKEN"):
        fetch_traces(ADDRESS)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert text(ADDRESS) == "one"


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://datasets/lab/typo", "no such data set, or it is private"),
        (f"{ADDRESS}@v9", "no revision `v9`"),
        (f"{ADDRESS}/trace.jsonl", "no `trace.jsonl`. Did you mean `traces.jsonl`?"),
        (f"{ADDRESS}/plots", "no file here is of a kind that can be read: plots/a.png"),
        ("hf://datasets/lab/a--b", "not a name that the hub allows"),
        ("hf://lab/set", "Write hf://datasets/OWNER/NAME"),
        (f"{ADDRESS}@", "Write hf://datasets/OWNER/NAME"),
    ],
)
def test_a_wrong_address_is_explained(hub, address, message):
    hub.publish("lab/set", FILES)
    with pytest.raises(InputError) as caught:
        fetch_traces(address)
    assert (caught.value.place, message in str(caught.value)) == (address, True)


def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_network(hub, tmp_path):
    hub.publish("lab/set", FILES)
    (tmp_path / "hf").write_text("a file, not a folder")
    with pytest.raises(InputError, match=r"cache cannot be written.*HF_HOME"):
        fetch_traces(ADDRESS)


def test_a_cached_tokenizer_at_a_full_commit_needs_no_network(hub, tmp_path):
    cached = tmp_path / "hf/hub/models--lab--model/snapshots" / ("a" * 40) / "tokenizer.json"
    cached.parent.mkdir(parents=True)
    cached.write_text("{}")
    assert (download_tokenizer(f"lab/model@{'a' * 40}"), hub.requests) == (cached, [])


def test_a_branch_with_a_slash_is_written_with_an_escape():
    assert HubAddress.parse(f"{ADDRESS}@a%2Fb/c") == ("lab/set", "a/b", "c")
