"""Take secrets and absolute paths out of a recipe, so that its stored copy can be published.

Each becomes a `${ABREAST_SECRET_n}` or `${ABREAST_PATH_n}` blank. The values stay in memory.
"""

import functools
import re
from pathlib import Path, PurePosixPath
from typing import Any

from abreast.recipe.placeholders import VARIABLE, map_strings
from abreast.recipe.places import Keys, SettingError

SECRET_PREFIX, PATH_PREFIX = "ABREAST_SECRET_", "ABREAST_PATH_"

_SECRET_NAME = re.compile(
    r"(?i)(?<!cache.)(key|token|secret|passw(or)?d|auth|authorization|signature|\bsig"
    r"|credentials?|cookie)$"
)
_SECRET_VALUE = re.compile(r"(?i)sk-|bearer |basic ")
_USER_INFO = re.compile(r"^((?:\w+://)?)([^/?#]+)@")
_QUERY_ITEM = re.compile(r"(?<=[?&])([^=&#]+)=([^&#]+)")
_LONG_ENOUGH_FOR_A_KEY = 20
_PATH_SETTINGS = ("traces", "tokenizer", "ca_file", "file")
_URL_SETTINGS = ("url", "ready_url", "stats_url", "metrics_url", "prometheus")


def looks_secret(name: str) -> bool:
    """Tell whether a header, parameter or variable of this name usually holds a credential."""
    return _SECRET_NAME.search(name) is not None


@functools.cache
def absolute_paths() -> re.Pattern[str]:
    """Match absolute paths of this machine, which sets `/home/x` apart from `/v1/models`."""
    tops = sorted(top.name for top in Path("/").iterdir() if top.name != "dev")
    starts = "|".join(map(re.escape, tops))
    return re.compile(rf"(?:(?<=file://)|(?<![\w/.~}}…)\]-]))/(?:{starts})/[^\s\"'`:;,()<>\[\]\\]*")


def make_portable(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the document with blanks in place of private values, and what the blanks stand for."""
    extractor = _Extractor()
    return map_strings(document, extractor.take_from), extractor.values


class _Extractor:
    def __init__(self) -> None:
        self.values: dict[str, str] = {}

    def take_from(self, text: str, keys: Keys) -> str:
        setting, table = keys[-1], keys[-2] if len(keys) > 1 else None
        if table in ("headers", "env") or "extra_body" in keys:
            if looks_secret(str(setting)) or _SECRET_VALUE.match(text):
                return self._secret(text)
        elif setting in _URL_SETTINGS:
            return self._from_url(text)
        elif setting in _PATH_SETTINGS and text.startswith("/"):
            return self._path(text)
        if "service" in keys or keys[0] == "services":
            return self._from_service(text, keys)
        return text

    def _from_url(self, url: str) -> str:
        def user_info(match: re.Match[str]) -> str:
            return f"{match[1]}{':'.join(map(self._secret, match[2].split(':', 1)))}@"

        def query_item(match: re.Match[str]) -> str:
            private = looks_secret(match[1]) or len(match[2]) >= _LONG_ENOUGH_FOR_A_KEY
            return f"{match[1]}={self._secret(match[2])}" if private else match[0]

        return _QUERY_ITEM.sub(query_item, _USER_INFO.sub(user_info, url))

    def _from_service(self, text: str, keys: Keys) -> str:
        if "command" in keys and re.search(r"(?:^|=)sk-|^--api[-_]key(?:=|$)", text):
            fix = "Any user of the machine can read it there: pass it through `env` instead."
            raise SettingError(keys, "a key would be on the service's command line", fix)
        if "files" in keys:
            text = re.sub(r"\bsk-[\w-]{8,}", lambda match: self._secret(match[0]), text)
        if absolute_paths().match(text) and Path(text[:255]).exists():
            return self._path(text)  # whole, since it may hold spaces
        return absolute_paths().sub(lambda match: self._path(match[0]), text)

    def _secret(self, value: str) -> str:
        return value if not value or VARIABLE.search(value) else self._blank(SECRET_PREFIX, value)

    def _path(self, text: str) -> str:
        path = PurePosixPath(text)
        slash = "/" if text.endswith("/") else ""
        return f"{self._blank(PATH_PREFIX, str(path.parent))}/{path.name}{slash}"

    def _blank(self, prefix: str, value: str) -> str:
        taken = {known: name for name, known in self.values.items() if name.startswith(prefix)}
        name = taken.get(value, f"{prefix}{len(taken) + 1}")
        self.values[name] = value
        return f"${{{name}}}"
