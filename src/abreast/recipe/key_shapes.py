"""Find credentials by their look alone: a vendor's format, a private key, or random characters."""

import functools
import re
from collections.abc import Callable, Iterator

Span = tuple[int, int]

PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
    r"(?:[^-]|-(?!----))*+(?:-----END[A-Z0-9 ]*+-----)?"
)

# detect-secrets knows no model provider's keys but OpenAI's oldest.
_OF_A_MODEL_PROVIDER = re.compile(r"sk-[\w-]{8}|(gsk_|hf_|xai-|pplx-)[^\W_]{20}|(nvapi-|AIza).{20}")
_WORD = re.compile(r"(?<![\w-])[\w-]{11,}+(?:\.[\w-]++)*+", re.ASCII)
# Its import takes a tenth of a second, which a recipe of plain words is spared.
_WORTH_ASKING = re.compile(r"(?=.{16})(?:.*\d|.*[a-z][A-Z]|[A-Z]{16})")

# The other alternatives look random too, and are passed over.
_OPAQUE = re.compile(
    r"-----BEGIN CERTIFICATE-----[^-]*+"
    r"|://[^/\s]*+"  # a host
    r"|(?<![\w+/.}])/[A-Za-z][a-z]++/[^\s\"']*+"  # a path of this machine
    r"|(?<![\w+/-])(?P<word>[\w+/-]{20,}+={0,2})",
    re.ASCII,
)
_PIN = re.compile(r"(?i)(sha\d*|rev(ision)?|commit|digest|snapshots|resolve|blobs?|tree|@)\W{,4}$")
_UNBROKEN = re.compile(r"[A-Za-z0-9]{12,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_CAPITALISED_WORD = re.compile(r"(?=[AEIOU]|.{1,2}[aeiou])[A-Z][a-z]{2,}")


def vendor_keys(text: str, *, in_doubt: bool = False) -> Iterator[Span]:
    """Yield the place of each word that has the format of some vendor's keys.

    `in_doubt` adds those of plain words, such as `sk-my-gateway`, which may as well be a name.
    """
    for match in _WORD.finditer(text):
        word = match[0]
        if _OF_A_MODEL_PROVIDER.match(word):
            if in_doubt or not word.islower() or not all(map(_is_plain, _UNBROKEN.findall(word))):
                yield match.span()
        elif _WORTH_ASKING.match(word) and _vendor_formats().match(word):
            yield match.span()


def random_words(text: str, *, in_doubt: bool) -> Iterator[Span]:
    """Yield the place of each word that no person made up.

    `in_doubt` adds those that may as well be an id or a digest, unless the text calls them a pin.
    """
    for match in _OPAQUE.finditer(text):
        word = match["word"] or ""
        if not (runs := [run for run in _UNBROKEN.finditer(word) if not _is_plain(run[0])]):
            continue
        # A key in base64 is broken only by chance, a name after every few letters.
        if any(map(_is_mixed_up, (run[0] for run in runs))):
            if _has_high_entropy()(word) or any(len(run[0]) >= 20 for run in runs):
                yield match.span()
        elif in_doubt:
            for start, end in ((match.start() + r.start(), match.start() + r.end()) for r in runs):
                if end - start >= 24 and not _PIN.search(text, max(start - 16, 0), start):
                    yield start, end


def _is_plain(run: str) -> bool:
    """Tell a number, a word, or some words in camel case."""
    in_words = len("".join(_CAPITALISED_WORD.findall(run))) / len(run)
    return run.isdigit() or len(_SYLLABLE.findall(run)) <= len(run) / 5 or in_words >= 0.6


def _is_mixed_up(run: str) -> bool:
    """Random letters and digits change their kind about every second place, and names far less."""
    has_both_cases = not (run.islower() or run.isupper())
    return has_both_cases and (
        len(_SYLLABLE.findall(run)) > len(run) / 3 or _has_high_entropy()(run)
    )


@functools.cache
def _vendor_formats() -> re.Pattern[str]:
    """Join the plugins' patterns. Scanning with the plugins would try each key at its vendor."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    plugins: dict[str, type] = get_mapping_from_secret_type_to_class()
    # Artifactory's format is any word that starts with AP, as one random id in 25,000 does.
    wanted = (plugin for name, plugin in plugins.items() if "Artifactory" not in name)
    patterns = (p for plugin in wanted for p in getattr(plugin, "denylist", ()))
    # The verbose ones match addresses, and no single word.
    return re.compile("|".join(p.pattern for p in patterns if not p.flags & re.VERBOSE))


@functools.cache
def _has_high_entropy() -> Callable[[str], bool]:
    from detect_secrets.plugins.high_entropy_strings import Base64HighEntropyString

    plugin = Base64HighEntropyString()
    return lambda word: plugin.calculate_shannon_entropy(word) > plugin.entropy_limit
