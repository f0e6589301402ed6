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

# Names are matched as lower-case words joined by hyphens.
_SECRET_NAME = re.compile(
    r"(keys?|token|requirepass)$|^tokens$|secret|passw(or)?d|passphrase|credential"
    r"|\b(api-?keys?|(access|api)-tokens|auth|authorization|authentication|bearer|cookie|creds"
    r"|jwt|pass(?!-(through|header|request))|pwd?|sig|signature)\b"
)
_NAME_OF_A_SETTING = re.compile(
    r"\b(accept|agent|beta|commit|control|deployment|digest|dir|enabled|env|file|mode|model|path"
    r"|referer|region|revision|sha\d*|sock|title|type|uri|url|version"
    r"|(bos|eos|first|max|pad|per|second|stop)-token|(cache|sort)-keys?|hashed-api-key"
    r"|(proxy|grpc|uwsgi|\w*cgi)-pass)$"
)
_EVERYDAY_NAME = re.compile(r"(?i)keys?|tokens?|pass|auth|signature")
_STAND_IN = re.compile(
    r"(?i)|[01~]|true|false|on|off|yes|no|none|null|empty|dummy|unused|not[-_]needed"
)
_PATH = re.compile(r"(\{scratch\}|\$\{\w+\}|~|\.\.?|/[a-z]+)/\S+|[\w./-]+\.(pem|key|crt|json|txt)")
_REFERENCE = re.compile(
    r"os\.environ.*|(process\.)?env[.:]\w+|\$([a-z_]+|[A-Z_]+)|[A-Z_]+_(KEY|TOKEN|SECRET|PASSWORD)"
    r"|\{[a-z_]+\}|\[redacted\].*|\*+"
)
_CALL = re.compile(r"[a-z_.]+[(\[].*[)\]]")

# A URL is passed over, since its parts have rules of their own.
_NAME = re.compile(r"://[^\s\"'<>]*+|(?<![\w.-])(?P<name>[\w.-]++)")
_SIGN = re.compile(
    r"""(?P<closed>\\?["'])?(?:"""
    r"""(?P<paired>[\s,]++["']?value["']?[ \t]*+[:=])"""  # name: API_KEY, value: ...
    r"""|\]?[ \t]*+(?P<assigned>:=|=>|=(?!=)|:(?!:|//))"""
    r"""|(?P<section>\]\]?[ \t]*+$)"""
    r"""|(?P<tag>>(?=[^<\n]{1,999}+</))"""
    r"""|(?P<told>[ ]is(?=[ ]))"""
    r"""|(?=[ \t]))[ \t]*+""",
    re.MULTILINE,
)
_QUOTED = (
    r'''"""(?P<long>(?s:.)*?)(?:"""|\Z)|\'\'\'(?P<raw>(?s:.)*?)(?:\'\'\'|\Z)'''
    r"""|"(?P<double>(?:\\.|[^"\\\n])*+)"|'(?P<single>(?:''|[^'\n])*+)'|\\"(?P<inner>[^"\n]*?)\\\""""
)
_WORD = re.compile(rf"""{_QUOTED}|(?P<bare>[^\s"'`,;<>]++)""")
_WORDS_OR_FIGURE = re.compile(r"[A-Za-z ]+[.:)]*|(?!\d{8})[\d.%-]+[a-z]{0,2}\.?")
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
    return bool(_SECRET_NAME.search(_words(name))) and not names_a_setting(name)


def names_a_setting(name: str) -> bool:
    """Tell whether a name announces something that is no key, such as a model or a revision."""
    return bool(_NAME_OF_A_SETTING.search(_words(name)))


def is_stand_in(value: str) -> bool:
    """Tell whether a value is one that people give where no key is needed, or is a switch."""
    return _STAND_IN.fullmatch(value) is not None


def is_public(value: str) -> bool:
    """Tell whether a value is a stand-in, or only says which variable holds the key."""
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


def bearer_tokens(text: str) -> Iterator[Span]:
    """Yield the place of each word that follows `Bearer`."""
    for match in _AFTER_BEARER.finditer(text):
        if not (is_public(match[1]) or _OF_THE_SCHEME.fullmatch(match[1])):
            yield match.span(1)


def named_values(text: str, *, is_file: bool = False, in_doubt: bool = False) -> Iterator[Span]:
    """Yield the place of each value under a name that suggests a key, however deep it lies.

    Outside a file, a plain word after an everyday one such as `key:` counts only `in_doubt`.
    """
    position = 0
    while found := _NAME.search(text, position):
        position, name = found.end(), found["name"] or ""
        if not any(map(looks_secret, name.split("."))) or not (sign := _SIGN.match(text, position)):
            continue
        for start, end in _values_under(found, sign, is_file, in_doubt):
            position = end
            if scheme := _SCHEME.match(text, start, end):
                start = scheme.end()
            if not (is_public(text[start:end]) or _PATH.fullmatch(text, start, end)):
                yield start, end


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "-", name).strip("-").lower()


def _values_under(
    name: re.Match[str], sign: re.Match[str], is_file: bool, in_doubt: bool
) -> Iterable[Span]:
    """Return the values that a sign leads to. An empty one says how far the text has been read."""
    text, start = name.string, sign.end()
    is_set = bool(sign["assigned"] or sign["paired"])
    before = text[name.start() - 1 : name.start()]
    if sign["tag"]:
        return [(start, text.index("<", start))]
    if sign["section"]:
        return _in_lines(text, start, None) if before == "[" else []
    if (is_set or is_file) and _OPENS_BRACKETS.match(text, start):
        return _in_brackets(text, start)
    if is_set and is_file and _OPENS_BLOCK.match(text, start):
        line = text[text.rfind("\n", 0, start) + 1 : start]
        return _in_lines(text, start, len(line) - len(line.lstrip(" \t-")))
    is_inside_quotes = before in ('"', "'") and not sign["closed"]
    value = (_SCALAR if is_set and is_file and not is_inside_quotes else _WORD).match(text, start)
    if value is None:
        return []
    start, end = _content_of(value)
    is_in_quotes = not value["bare"]
    if not is_in_quotes and _CALL.fullmatch(text, start, end):
        return [(end, end)]
    if is_file and (is_set or is_in_quotes or text.startswith(";", end)):
        return [(start, end)]
    # Among other words it takes more: some length, and a name or a look that tells.
    is_telling = not _EVERYDAY_NAME.fullmatch(name[0])
    is_odd = not _WORDS_OR_FIGURE.fullmatch(text, start, end)
    if is_set:
        is_key = in_doubt or is_telling or is_odd
    else:
        is_key = is_odd and (is_file or (is_telling and bool(sign["told"])))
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
