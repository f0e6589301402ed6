"""Addresses of data sets on the Hugging Face Hub: `hf://datasets/OWNER/NAME[@REVISION][/PATH]`."""

import re
from typing import NamedTuple, Self
from urllib.parse import unquote

from abreast.errors import InputError

HUB_PREFIX = "hf://"
COMMIT = re.compile(r"[0-9a-f]{40}")

_ADDRESS = re.compile(
    r"hf://datasets/(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[\w-]+|[\w.+%-]+))?"
    r"(?:/(?P<path>.*))?",
    re.ASCII,
)


class HubAddress(NamedTuple):
    """A data set, and perhaps a revision of it and a file or folder in it."""

    repository: str
    revision: str | None = None
    path: str = ""

    @classmethod
    def parse(cls, address: str) -> Self:
        """Split an address, or refuse it with an `InputError`."""
        if not (match := _ADDRESS.fullmatch(address)):
            raise InputError(
                "this is not the address of a data set",
                place=address,
                fix="Write hf://datasets/OWNER/NAME, then @REVISION and /PATH if you need them.",
            )
        revision = match["revision"] and unquote(match["revision"])
        return cls(match["repository"], revision, (match["path"] or "").strip("/"))

    @property
    def is_pinned(self) -> bool:
        """Whether it names a full commit, whose files never change."""
        return bool(COMMIT.fullmatch(self.revision or ""))

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{HUB_PREFIX}datasets/{self.repository}{revision}/{self.path}".rstrip("/")
