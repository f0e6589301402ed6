"""The APIs that are checked."""

from abreast.serving.dialects import DIALECTS

APIS = tuple(DIALECTS)
