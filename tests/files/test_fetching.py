"""The real hub client against a stand-in on loopback."""

import pytest
from huggingface_hub import constants
from support.hub import TOKEN

from abreast.errors import InputError
from abreast.files.hub import download_tokenizer, fetch_dataset, fetch_traces
from abreast.files.hub_address import HubAddress

ADDRESS = "hf://datasets/lab/set"
FILES = {"README.md": "card", "traces.jsonl": "one", "stats.json": "{}", "plots/a.png": "plot"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_only_the_traces_are_fetched_and_the_address_is_pinned(hub, capsys):
    commit = hub.publish("lab/set", FILES, licence="apache-2.0")
    fetched = fetch_traces(ADDRESS)
    assert (fetched.path.name, fetched.path.read_text()) == ("traces.jsonl", "one")
    assert (fetched.address, fetched.licence) == (f"{ADDRESS}@{commit}", "apache-2.0")
    assert hub.downloads() == ["traces.jsonl"]
    printed = capsys.readouterr()
    assert (printed.out, printed.err) == ("", "Downloading traces.jsonl (0.0 MB) from lab/set.\n")


def test_a_folder_holds_just_what_was_wanted_whatever_was_fetched_before(hub):
    commit = hub.publish("lab/set", {"a/1.csv": "1", "a/b/2.csv": "2", "ab/3.csv": "3"})
    assert len(contents(fetch_dataset(ADDRESS, list).path)) == 3
    assert contents(fetch_dataset(ADDRESS, lambda names: names[:1]).path) == {"a/1.csv": "1"}
    part = fetch_dataset(f"{ADDRESS}/a/", list)
    assert contents(part.path) == {"1.csv": "1", "b/2.csv": "2"}
    assert part.address == f"{ADDRESS}@{commit}/a"
    assert fetch_dataset(f"{ADDRESS}/ab/3.csv", list).path.read_text() == "3"
    assert len(hub.downloads()) == 3


def test_traces_in_a_subfolder_are_found_unless_there_are_several(hub):
    hub.publish("lab/set", {"info.json": "{}", "data/a.jsonl": "a", "data/b.jsonl.gz": "b"})
    assert contents(fetch_traces(ADDRESS).path) == {"a.jsonl": "a", "b.jsonl.gz": "b"}
    hub.publish("lab/set", {"big/traces.jsonl": "a", "small/traces.jsonl": "b"})
    with pytest.raises(InputError, match="several folders: big, small"):
        fetch_traces(ADDRESS)
    assert fetch_traces(f"{ADDRESS}/small").path.read_text() == "b"


def test_each_revision_gives_its_own_files(hub):
    first = hub.publish("lab/set", {"traces.jsonl": "first"})
    assert fetch_traces(ADDRESS).path.read_text() == "first"
    hub.publish("lab/set", {"traces.jsonl": "second"})
    hub.publish("lab/set", {"traces.jsonl": "proposed"}, ref="refs/pr/1")
    expected = {"": "second", f"@{first[:7]}": "first", "@refs/pr/1/traces.jsonl": "proposed"}
    assert {end: fetch_traces(ADDRESS + end).path.read_text() for end in expected} == expected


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
        for uncached in (f"{ADDRESS}/README.md", "hf://datasets/lab/other"):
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
    fetched.path.resolve().chmod(0o600)
    fetched.path.write_text(FILES[name][::-1])
    assert fetch_traces(fetched.address).path.read_text() == FILES[name]
    assert capsys.readouterr().err.count(f"The cached copy of {name} is damaged") == 1


def test_a_gated_data_set_needs_a_token(hub, monkeypatch):
    hub.publish("lab/set", FILES)
    hub.gated.add("lab/set")
    with pytest.raises(InputError, match=r"is gated.*datasets/lab/set.*HF_TOKEN"):
        fetch_traces(ADDRESS)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert fetch_traces(ADDRESS).path.read_text() == "one"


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
