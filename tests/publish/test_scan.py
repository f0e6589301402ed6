"""The search for keys in what is about to be published. Every key here is made up."""

import base64
import gzip
import json
import random
import secrets
import uuid

import pytest
from support.made_up_keys import VENDORS

from abreast.errors import EvidenceError, InputError
from abreast.publish.scan import refuse_secrets

KEY = 'p@ss/"w0rd"+x7'
RECIPE = '[[arms]]\nname = "small-135m"\napi_key_env = "PLAIN"\n'
VARIABLES = {"PLAIN": KEY, "CACHE_PW": "made-up-77", "A_KEY": "small-135m", "B_KEY": "postgres"}


def scan(folder, files):
    for name, text in (files := {"recipe.toml": RECIPE} | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        pack = gzip.compress if name.endswith(".gz") else bytes
        (folder / name).write_bytes(pack(text.encode()))
    refuse_secrets(folder, files, VARIABLES)


@pytest.mark.parametrize(
    "words",
    [
        *(f"bad key:\n{make(random.Random(1))}" for make in VENDORS.values()),
        KEY,
        "made-up-77",
        base64.b64encode(KEY.encode()).decode(),
        "got Bearer a1b2c3d4e5",
        "no route to postgres://me:a1b2c3d4e5@db",
        "-----BEGIN RSA PRIVATE KEY-----\nAAAA",
    ],
)
def test_a_key_in_a_compressed_file_is_refused_by_its_line(tmp_path, words):
    records = "{}\n{}\n" + json.dumps({"error": words}) + "\n"
    with pytest.raises(InputError, match=r"^records.jsonl.gz:3: this line seems") as caught:
        scan(tmp_path, {"records.jsonl.gz": records})
    assert words[-8:] not in str(caught.value)


def test_lines_are_counted_through_a_large_file(tmp_path):
    with pytest.raises(InputError, match=r"^records.jsonl:50001: "):
        scan(tmp_path, {"records.jsonl": f"{'x' * 99}\n" * 50_000 + "made-up-77"})


def test_a_log_that_names_a_key_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"^logs/a.log:2: .* with --no-logs"):
        scan(tmp_path, {"logs/a.log": "ready\n{'master_key': 'an0ther 0ne!'}\n"})


@pytest.mark.parametrize(
    "setting",
    [
        "service.files.a = \"master_key: 'a b'\"",
        'service.files.a = "master_key: ${ABREAST_SECRET_1}!rest"',
        'extra_body = { headers = [{ name = "x-api-key", value = "k1" }] }',
        'extra_body = { credentials = [{ value = "k1" }] }',
    ],
)
def test_a_key_that_an_earlier_version_left_in_the_recipe_is_refused(tmp_path, setting):
    with pytest.raises(InputError, match=r"^recipe.toml:4: .* `abreast reproduce`"):
        scan(tmp_path, {"recipe.toml": f"{RECIPE}{setting}\n"})


def test_what_honest_runs_hold_raises_no_alarm(tmp_path):
    opaque = [secrets.token_hex(32), str(uuid.uuid4()), "chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT"]
    lines = [
        json.dumps({"ids": opaque, "model": "small-135m", "time_to_first_token": {"p50": 1.2e-5}}),
        "Bearer [redacted] Bearer ${ABREAST_SECRET_1}",
        'http://[redacted]:[redacted]@a "Bearer token"',
        f'total{{hashed_api_key="{opaque[0]}",api_key_alias="None"}} 1 postgres',
        "api_key: os.environ/OPENAI_API_KEY master_key=[redacted] Invalid API key: unauthorized",
    ]
    recipe = f'{RECIPE}headers.authorization = "Bearer ${{ABREAST_SECRET_1}}"\n'
    files = dict.fromkeys(("records.jsonl", "logs/a.log"), "\n".join(lines))
    assert scan(tmp_path, files | {"recipe.toml": recipe}) is None


def test_an_id_that_happens_to_start_as_a_key_does_raises_no_alarm(tmp_path):
    ids = ["AP7bIYYlZVbEG7qgbgNVDwA", *(make(random.Random(1)) for make in VENDORS.values())]
    records = "".join(json.dumps({"response_id": i, "error": f"requestId={i}"}) + "\n" for i in ids)
    assert scan(tmp_path, {"records.jsonl": records}) is None
    with pytest.raises(InputError, match="seems to hold a key"):
        scan(tmp_path, {"records.jsonl": records + json.dumps({"error": f"invalid: {ids[1]}"})})


def test_a_file_that_cannot_be_unpacked_is_not_passed_unread(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"text")[:-4])
    with pytest.raises(EvidenceError, match=r"^a.gz: cannot be searched"):
        refuse_secrets(tmp_path, ["a.gz"], {})
