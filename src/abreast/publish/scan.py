"""Search the files that are about to be published for keys. A push cannot be taken back."""

import base64
import html
import json
import re
import string
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote, quote_plus

from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.files.compression import READ_ERRORS, open_bytes, unpacked_name
from abreast.recipe.credentials import by_label, secrets_in
from abreast.recipe.key_names import bearer_tokens, inherited_secrets, named_values
from abreast.recipe.key_shapes import PRIVATE_KEY, vendor_keys
from abreast.recipe.placeholders import BLANK, VARIABLE, placed_strings
from abreast.recipe.places import line_of
from abreast.recipe.portable import literal_parts

_CHUNK_BYTES = 1 << 22
_IN_A_WORD = f"{string.ascii_letters}{string.digits}_.-".encode()
_WORDS_ALONE = bytes(byte if byte in _IN_A_WORD else ord(" ") for byte in range(256))
_AS_AN_ID = rb"""(?:[\W_]id|I[dD])\\?["']?[:=] ?\\?["']?[\w+/]{,99}"""
_LOGIN = re.compile(r"://[^\s/:@]*+:([^\s/@]++)@")
# A value that is neither words nor a figure.
_UNMISTAKABLE = re.compile(
    r"(?![A-Za-z ]{,15}$|[a-z_. -]+$|\d{,15}$|-?\d*\.[\d.e+-]*$).{8}", re.DOTALL
)
_DIGEST_OF_A_KEY = re.compile(r"[0-9a-f]{64}")  # as LiteLLM's logs and metrics name a caller


def refuse_secrets(folder: Path, names: Iterable[str], variables: Mapping[str, str]) -> None:
    """Raise `InputError` if one of these files holds a key, with its line but never its value.

    A key is what has a vendor's format, is announced as one, or is a key among the `variables`.
    """
    names, recipe = list(names), {}
    for name in names:
        if unpacked_name(PurePath(name)).as_posix() == layout.RECIPE:
            recipe = _checked_recipe(folder, name)
    known = _keys_among(variables, recipe) - _names_in(recipe)
    spellings = {text.encode(errors="replace") for key in known for text in _spellings(key)}
    for name in names:
        is_log, lines_before = name.startswith(f"{layout.LOGS}/"), 0
        for chunk in _chunks(folder, name):
            for suspect in _suspects(chunk, spellings, is_log):
                raise _refusal(name, lines_before + chunk.count(b"\n", 0, chunk.find(suspect)) + 1)
            lines_before += chunk.count(b"\n")


def _checked_recipe(folder: Path, name: str) -> dict[str, Any]:
    """Return the stored recipe, in which an earlier abreast may have left a key."""
    text = b"".join(_chunks(folder, name)).decode(errors="replace")
    recipe = tomllib.loads(text)
    for keys, value in placed_strings(recipe, ()):
        if any(map(literal_parts, secrets_in(value, by_label(recipe, keys)))):
            raise _refusal(name, line_of(keys, text) or 1)
    return recipe


def _keys_among(variables: Mapping[str, str], recipe: dict[str, Any]) -> set[str]:
    """Return the values of the variables that their names, or the recipe, show to be keys."""
    keys = inherited_secrets(variables)
    for place, text in placed_strings(recipe, ()):
        if {"api_key_env", "headers_env", "random_env", "token_env", "headers"} & {*place}:
            keys.update(variables.get(name, "") for name in VARIABLE.findall(text) or [text])
    return {key.strip() for key in keys if _UNMISTAKABLE.match(key.strip())}


def _names_in(recipe: dict[str, Any]) -> set[str]:
    """A key that is also the name of an arm or a model is in every report anyway."""
    named = placed_strings(recipe, ())
    return {text for keys, text in named if {"name", "model", "aliases"} & {*keys[-2:]}}


def _spellings(key: str) -> set[str]:
    data = key.encode(errors="replace")
    in_json, in_base64 = json.dumps(key)[1:-1], base64.b64encode(data).decode().rstrip("=")
    escaped = (in_json.replace("/", "\\/"), html.escape(key), quote(data), quote_plus(data))
    return {key, in_json, in_base64, *escaped}


def _chunks(folder: Path, name: str) -> Iterator[bytes]:
    """Yield a file's content, unpacked, some whole lines at a time."""
    try:
        with open_bytes(folder / name) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk + file.readline()
    except READ_ERRORS as error:
        fix = "The file is damaged: restore it from a copy."
        raise EvidenceError(f"cannot be searched for keys ({error})", place=name, fix=fix) from None


def _suspects(chunk: bytes, spellings: set[bytes], is_log: bool) -> Iterator[bytes]:
    """Yield the keys in some lines. Records repeat most words, so each is judged only once."""
    yield from (spelling for spelling in spellings if spelling in chunk)
    unescaped = chunk.replace(b"\\n", b" ")  # or else a word after a line break starts with n
    words = b" ".join({*unescaped.translate(_WORDS_ALONE).split()}).decode()
    for word in (words[start:end].encode() for start, end in vendor_keys(words)):
        # Among a million random ids, some start as a key does.
        if len(re.findall(_AS_AN_ID + re.escape(word), chunk)) < chunk.count(word):
            yield word
    lines = (line for line in chunk.splitlines() if is_log or _may_announce(line))
    yield from _announced(b"\n".join(dict.fromkeys(lines)).decode("latin-1"), is_log)


def _may_announce(line: bytes) -> bool:
    return b"@" in line or b"PRIVATE KEY" in line or b"bearer" in line.lower()


def _announced(text: str, is_log: bool) -> Iterator[bytes]:
    """Yield what the text around it shows to be a key.

    Names count in logs alone: a model's reply may well speak of a password.
    """
    spans = [key.span() for key in PRIVATE_KEY.finditer(text)]
    spans += [login.span(1) for login in _LOGIN.finditer(text)]
    spans += [*bearer_tokens(text), *(named_values(text) if is_log else ())]
    for value in (text[start:end] for start, end in sorted(spans)):
        is_hidden = BLANK.search(value) or re.search(r"(?i)redacted|\*\*|\.\.\.", value)
        if _UNMISTAKABLE.match(value) and not (is_hidden or _DIGEST_OF_A_KEY.fullmatch(value)):
            yield value.partition("\n")[0].encode("latin-1")


def _refusal(name: str, line: int) -> InputError:
    fix = "If it is one, keep it in a variable, and make the run again."
    if name.startswith(f"{layout.LOGS}/"):
        fix = "Publish it with --no-logs."
    elif name.startswith(layout.RECIPE):
        fix = "Make the run again with `abreast reproduce`, which stores no key."
    problem = "this line seems to hold a key, so nothing was published"
    return InputError(problem, place=f"{name}:{line}", fix=fix)
