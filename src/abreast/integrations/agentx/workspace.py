"""The private folder in which the harness runs once, and the evidence that is kept from it."""

import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from abreast.files.compression import zstd
from abreast.integrations.agentx.export import RAW_ROWS, ROWS
from abreast.services.environment import ESSENTIAL, inherit

ARGUMENTS = ("profile", "--config", "config.yaml", "--output-artifact-dir", "../results")

_FIXED = {
    "PYTHONPATH": "overlay",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "COLUMNS": "160",
    # Its cache of prompts is keyed by path, not by content or block size.
    "AIPERF_DATASET_MMAP_CACHE_ENABLED": "false",
    # InferenceX's patience: a full corpus takes minutes to build, and a busy server to read.
    "AIPERF_DATASET_CONFIGURATION_TIMEOUT": "1800",
    "AIPERF_SERVICE_PROFILE_CONFIGURE_TIMEOUT": "1800",
    "AIPERF_HTTP_TCP_USER_TIMEOUT": "900000",
}
_LONGEST_SOCKET_FOLDER = 50  # its sockets lie under TMPDIR, and their paths end at 103 bytes


class Workspace:
    """`inputs` goes when the harness ends, however abreast does. `results` is read afterwards."""

    def __init__(self, folder: Path) -> None:
        self.inputs, self.results = folder / "in", folder / "results"
        self.console = self.results / "console.log"
        self._rows, self._in_flight = self.results / f"{RAW_ROWS}.zst", folder / "in-flight"
        for each in (self.inputs, self.results, self._in_flight):
            each.mkdir()

    def write_config(self, config: dict[str, Any], variables: dict[str, str]) -> None:
        """Write the config, and keep a copy and the command. `variables` hold no secret."""
        (self.inputs / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")
        shutil.copy(self.inputs / "config.yaml", self.results)
        settings = [f"{name}={shlex.quote(value)}" for name, value in (_FIXED | variables).items()]
        command = " \\\n".join([*settings, shlex.join(["agentx", *ARGUMENTS])])
        (self.results / "command.txt").write_text(f"{command}\n", "utf-8")

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that every run of the harness has."""
        own = {
            "HOME": self.inputs,
            "HF_HOME": self.inputs / "hub",
            "AIPERF_DATASET_MMAP_BASE_PATH": self.inputs,
            "ABREAST_ROWS": self._rows,
            "ABREAST_IN_FLIGHT": self._in_flight,
        }
        if len(bytes(self.inputs)) <= _LONGEST_SOCKET_FOLDER:
            own["TMPDIR"] = self.inputs
        # Nothing else is inherited: it takes settings from AIPERF_*, and addresses from OTEL_*.
        return inherit(inherited, ESSENTIAL) | _FIXED | {name: str(p) for name, p in own.items()}

    def settle(self) -> None:
        """Make the results readable, even if the harness was killed with requests in flight."""
        (self.results / ROWS).touch()
        with zstd.open(self._rows, "ab") as rows:
            for pending in self._in_flight.iterdir():
                rows.write(pending.read_bytes())

    def evidence(self) -> Iterator[tuple[str, Iterator[str]]]:
        """Yield each file to keep, with its lines. The raw rows hold replies, and are not kept."""
        for path in sorted(self.results.rglob("*")):
            if path.is_file() and path != self._rows:
                with path.open(encoding="utf-8", errors="replace", newline="") as file:
                    yield path.name, file
