"""Find credentials by what they stand under: a name that suggests a key, or `Bearer`.

The text may be prose or a file of any format, so no parser is asked. Each search reads on from
where the last one ended, which keeps the time linear.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping

from abreast.recipe.key_shapes import Span

# A shorter value is as likely to be an ordinary word or setting as a key.
SHORTEST_UNMISTAKABLE = 8

# Names are matched as lower-case words joined by hyphens. The first kind says most, the last least.
_ENDS_IN_A_KEY = re.compile(r"(keys?|token|secrets?|(?<!by)pass(wd|word|phrase)?|pwd?|\bpat)$")
_TELLING_NAME = re.compile(
    rf"{_ENDS_IN_A_KEY.pattern}|^tokens$|secret|passw(or)?d|passphrase|credential"
    r"|\b(api-?keys?|(access|api)-tokens|auth|authorization|authentication|bearer|cookie|creds"
    r"|jwt|pwd?|sig|signature)\b"
)
_SECRET_NAME = re.compile(
    rf"{_TELLING_NAME.pattern}|(keys?|token|\bpat|\bpass(?!-(through|header|request)))\b"
)
_NAME_OF_A_SETTING = re.compile(
    r"\b(accept|agent|beta|commit|control|deployment|digest|dir|enabled|env|file|mode|model|path"
    r"|(key|header)-(name|prefix)|provider|referer|region|revision|sha|sock|system|title|type|uri|url|version"
    r"|(bos|eos|first|max|pad|per|second|stop)-token|token-(ids?|budget|count|limit)"
    r"|(cache|hash|routing|sort)-keys?|hashed-api-key|(proxy|grpc|uwsgi|\w*cgi)-pass)$"
)
_EVERYDAY_NAME = re.compile(r"(?i)keys?|tokens?|pass|auth(entication)?|signature")
_STAND_IN = re.compile(
    r"(?i)|[01~]|(bool:)?(true|false)|on|off|yes|no|none|null|empty|dummy|unused|not[-_]needed"
    r"|default|(dis|en)abled"
)
_FIGURE = re.compile(r"(?!\d{8})[\d.%-]+(e[-+]?\d\d?|[a-z]{0,2})\.?")
_NO_KEY = re.compile(r"[A-Za-z]{,7}|--?[a-z-]+|[A-Z_]+")  # a short word, a flag or a variable
# Letters and digits in one word (but not 128k), a long number, or a sign that no sentence has.
_ODD = re.compile(r"(?i)[a-z]\d|\d(?![kmbs]s?\b)[a-z]|\d{8}|\w[!@#$%^&*]")
_PATH = re.compile(
    r"(\{scratch\}|\$\{\w+\}|~|\.\.?|/[a-z]+)/\S+|/[a-z_]+|[\w./-]+\.(pem|key|crt|json|txt)"
)
_REFERENCE = re.compile(
    r"os\.environ.*|(process\.)?env[.:]\w+|\$([a-z_]+|[A-Z_]+)|[A-Z_]+_(KEY|TOKEN|SECRET|PASSWORD)"
    r"|\{[a-z_]+\}|\[redacted\].*|\*+|(?i:x-[a-z-]+|authorization)"
)
_CALL = re.compile(r"[a-z_.]+[(\[].*[)\]\"']")

# In a pair such as `name: API_KEY, value: ...`, one field names the other.
_VALUE_FIELD = r"""[\s,]++["']?(?:\w{,20}(?:value|[mM]atch)|exact)["']?[ \t]*+[:=]"""
_NAME_FIELD = r"""\b(?:key|name)["']?[ ]*+[:=][ ]*+["']?"""
_NAME = re.compile(
    r"://[^\s\"'<>]*+"  # passed over, since a URL's parts have rules of their own
    rf"""|{_NAME_FIELD}(?=[A-Za-z_-]++["']?{_VALUE_FIELD})"""
    rf"""|\bvalue(?=["' ]?[:=][^\n,]{{,200}}+[\s,]{{,99}}+["']?{_NAME_FIELD}(?P<label>[\w-]++))"""
    r"|(?<![\w.-])(?P<name>[\w.-]++)"
)
_SIGN = re.compile(
    rf"""(?P<closed>\\?["'])?(?:(?P<paired>{_VALUE_FIELD})"""
    r"""|\]?[ \t]*+(?P<assigned>:=|=>|=(?!=)|:(?!:|//))"""
    r"""|(?P<beside>[ )\]]*+(?:[,!=~|?]++|or)\s*+(?=["'])|\n[ ]*+-[ ])"""  # an operand or argument
    r"""|(?P<section>\]\]?[ \t]*+$)"""
    r"""|(?P<tag>>(?=[^<\n]{1,999}+</))"""
    r"""|(?P<told>[ ]is(?=[ ]))"""
    r"""|[ ]++\$\w++(?=[ ]*+\{)"""  # nginx's map
    r"""|(?=[ \t]))[ \t]*+""",
    re.MULTILINE,
)
_QUOTED = (
    r'''"""(?P<long>(?s:.)*?)(?:"""|\Z)|\'\'\'(?P<raw>(?s:.)*?)(?:\'\'\'|\Z)'''
    r"""|"(?P<double>(?:\\.|[^"\\\n])*+)"|'(?P<single>(?:''|[^'\n])*+)'|\\"(?P<inner>[^"\n]*?)\\\""""
)
_WORD = re.compile(rf"""{_QUOTED}|(?P<bare>[^\s"'`,;<>]++)""")
_WORDS = re.compile(r"[A-Za-z ]+[.:)!?]*")
# Without quotes a value may hold anything, up to a comment or the next setting.
_SCALAR = re.compile(
    rf"""{_QUOTED}|(?P<bare>.+?)(?=[ ]#|[ ]--|[ ][\w-]++=|,[ ]?["']?[\w-]++["']?[ ]?[:=]"""
    r"|;[ ]|[ ][}\]]|[;,]?$)",
    re.MULTILINE,
)
_OPENS_BLOCK = re.compile(
    r"(?:(?<=:[ ])&\w++[ ]?)?(?P<text>[|>][-+\d]*+)?[ \t]*+(?:(?<=[ ])#.{,200}+)?$", re.MULTILINE
)
_LINE = re.compile(
    r"""\n(?P<indent>[ \t]*+)(?=(?P<whole>.*))(?P<dash>(?:-[ ]++)*+)"""
    r"""(?:["']?[\w.-]++["']?(?::(?!\S)|[ ]*+=)[ \t]*+)?"""
)
# Not a blank such as {scratch}, nor the mark of a hidden key.
_OPENS_BRACKETS = re.compile(r"(?!\{[\w.-]++\}|\[redacted\])[\[{]")
_IN_BRACKETS = re.compile(
    rf"""{_QUOTED}|(?P<bare>(?:\$\{{\w+\}}|[^\s"',;:=\[\]{{}}])++)|[\[\]{{}}]"""
)
_IS_A_NAME = re.compile(r"""(?<=["'])[ ]*+:|[ \t]*+[:=][ "'\[{\n]""")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token)[ ]++")
_AFTER_BEARER = re.compile(r"""(?i)\bbearer(?:[ \t]++|%20)([^\s"'`,;<>\\]++)""")
_OF_THE_SCHEME = re.compile(r"(?i)(auth|credential|header|key|prefix|scheme|token)[a-z]*\W*")


@functools.lru_cache(maxsize=4096)
def looks_secret(name: str) -> bool:
    """Tell whether a header, parameter or variable of this name usually holds a credential."""
    return bool(_SECRET_NAME.search(_words(name))) and not _NAME_OF_A_SETTING.search(_words(name))


def is_key_under(name: str, value: str) -> bool:
    """Tell whether a value is a credential. The less its name says, the more settings it may be."""
    if not looks_secret(name) or (name.lower() == "auth" and value.isalpha()):  # a mode
        return False
    if _FIGURE.fullmatch(value):
        return bool(_ENDS_IN_A_KEY.search(_words(name))) or "credential" in name.lower()
    return bool(_TELLING_NAME.search(_words(name))) or not _NO_KEY.fullmatch(value)


def names_a_setting(name: str) -> bool:
    """Tell whether a name announces a model, a revision or the like, and speaks of no key."""
    return bool(_NAME_OF_A_SETTING.search(_words(name))) and not _SECRET_NAME.search(_words(name))


def is_stand_in(value: str) -> bool:
    """Tell whether a value is one that people give where no key is needed, or is a switch."""
    return _STAND_IN.fullmatch(value) is not None


def is_public(value: str) -> bool:
    """Tell whether a value is a stand-in, or only says which variable or header holds the key."""
    return is_stand_in(value) or _REFERENCE.fullmatch(value) is not None


def is_unmistakable(secret: str) -> bool:
    """Tell whether text that equals a secret must be that secret, and no ordinary word."""
    return len(secret) >= SHORTEST_UNMISTAKABLE and not secret.isalpha()


def inherited_secrets(variables: Mapping[str, str]) -> set[str]:
    """Return the values of the variables whose names announce a key."""
    return {
        value.strip()
        for name, value in variables.items()
        if looks_secret(name) and name != "PWD"
        if len(value) >= SHORTEST_UNMISTAKABLE and not is_stand_in(value)
    }


def bearer_tokens(text: str, *, is_prose: bool = False) -> Iterator[Span]:
    """Yield the place of each word that follows `Bearer`. In prose, a plain word may well do so."""
    plain = _WORDS if is_prose else _OF_THE_SCHEME
    words = _AFTER_BEARER.finditer(text)
    return (word.span(1) for word in words if not (is_public(word[1]) or plain.fullmatch(word[1])))


def named_values(text: str, *, is_file: bool = False, in_doubt: bool = False) -> Iterator[Span]:
    """Yield the place of each value under a name that suggests a key, however deep it lies.

    Outside a file, plain words after an everyday one such as `key` count only `in_doubt`.
    """
    position = 0
    while found := _NAME.search(text, position):
        position, parts = found.end(), (found["name"] or found["label"] or "").split(".")
        name = next(filter(looks_secret, reversed(parts)), None)
        if not name or not (sign := _SIGN.match(text, position)):
            continue
        is_sure = _is_telling(name) or in_doubt
        for start, position in _values_under(found, sign, is_file, in_doubt):
            scheme = _SCHEME.match(text, start, position)
            value = text[scheme.end() if scheme else start : position]
            is_key = is_key_under(name, value) and (is_sure or _ODD.search(value))
            if is_key and not (is_public(value) or _PATH.fullmatch(value)):
                yield position - len(value), position


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> str:
    words = re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", "-", name).strip("-").lower()
    return re.sub(r"(key|token|secret|password)-(for|of)-.*", r"\1", words)


def _is_telling(name: str) -> bool:
    return bool(_TELLING_NAME.search(_words(name))) and not _EVERYDAY_NAME.fullmatch(name)


def _values_under(
    name: re.Match[str], sign: re.Match[str], is_file: bool, in_doubt: bool
) -> Iterable[Span]:
    """Return the values that a sign leads to. An empty one says how far the text has been read."""
    text, start = name.string, sign.end()
    is_set = bool(sign["assigned"] or sign["paired"])
    before = text[max(name.start() - 2, 0) : name.start()]
    if sign["tag"]:
        return [(start, text.index("<", start))]
    if sign["section"]:
        return _in_lines(text, start, None) if before.endswith("[") else []
    if (is_set or is_file) and _OPENS_BRACKETS.match(text, start):
        is_label = not is_set and re.fullmatch(r"\w |.[/_]", before)  # as in `location /auth {`
        return [] if is_label else _in_brackets(text, start)
    if is_set and is_file and _OPENS_BLOCK.match(text, start):
        line = text[text.rfind("\n", 0, start) + 1 : start]
        return _in_lines(text, start, len(line) - len(line.lstrip(" \t-")))
    start = scheme.end() if (scheme := _SCHEME.match(text, start)) else start
    is_inside_quotes = before.endswith(('"', "'")) and not sign["closed"]
    value = (_SCALAR if is_set and is_file and not is_inside_quotes else _WORD).match(text, start)
    if value is None:
        return []
    start, end = _content_of(value)
    is_in_quotes = not value["bare"]
    if not is_in_quotes and _CALL.fullmatch(text, start, end):
        strings = (_content_of(s) for s in _WORD.finditer(text, start, end) if not s["bare"])
        return [*(span for span in strings if not _NO_KEY.fullmatch(text, *span)), (end, end)]
    if sign["beside"]:
        is_field = "," in sign[0] and _IS_A_NAME.match(text, value.end())
        is_key = in_doubt and (is_in_quotes or name[0].startswith("--")) and not is_field
        return [(start, end)] if is_key and not _NO_KEY.fullmatch(text, start, end) else []
    if is_file and (is_set or is_in_quotes or text.startswith(";", end)):
        return [(start, end)]
    # Among other words it takes more: some length, and a name or a look that tells.
    is_telling, is_odd = _is_telling(name[0]), _ODD.search(text, start, end)
    if is_set:
        is_key = bool(is_telling or is_odd or is_in_quotes or not sign[0].startswith(":"))
    else:
        is_told = bool(sign["told"]) or (in_doubt and name[0].startswith("--"))
        is_word = _WORDS.fullmatch(text, start, end) or not (is_telling or is_odd)
        is_key = not is_word and (is_file or (is_telling and is_told))
    return [(start, end)] if is_key and end - start >= SHORTEST_UNMISTAKABLE else []


def _in_brackets(text: str, start: int) -> Iterator[Span]:
    """Yield the values in the list or map that opens at `start`."""
    depth = 0
    for token in _IN_BRACKETS.finditer(text, start):
        is_value = token.lastgroup and not _IS_A_NAME.match(text, token.end())
        yield _content_of(token) if is_value else (token.end(), token.end())
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if not depth:
            return


def _in_lines(text: str, position: int, indent: int | None) -> Iterator[Span]:
    """Yield the values in the lines that are indented further, or else up to the next section."""
    opener = _OPENS_BLOCK.match(text, position)
    text_indent = indent if opener and opener["text"] else None  # beyond it, a line is all value
    while line := _LINE.search(text, position):
        depth, whole, position = len(line["indent"]), line.span("whole"), line.end()
        is_comment = line["whole"].startswith("#")  # which may be an old key
        is_outside = (
            line["whole"].startswith("[")
            if indent is None
            else depth + bool(line["dash"]) <= indent
        )
        values: Iterable[Span] = [(position, position)]
        if not line["whole"].strip() or (is_comment and is_outside):
            continue
        if is_outside:
            return
        if is_comment or (text_indent is not None and depth > text_indent):
            values = [whole]
        elif opener := _OPENS_BLOCK.match(text, position):
            text_indent = depth if opener["text"] else None
        elif _OPENS_BRACKETS.match(text, position):
            values, text_indent = _in_brackets(text, position), None
        elif scalar := _SCALAR.match(text, position):
            values, text_indent = [_content_of(scalar)], None
        for start, position in values:
            yield start, position


def _content_of(value: re.Match[str]) -> Span:
    """Return the place of a value without its quotes, or the bracket that closes its map."""
    start, end = value.span(value.lastgroup or 0)
    bare = value["bare"] or ""
    return start, end - (bare.endswith("}") and bare.count("}") > bare.count("{"))
