"""Add a run to a results repository, exactly once."""

import os
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from abreast.analysis.summary import Summary
from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.digests import read_digests
from abreast.evidence.receipt import Receipt
from abreast.evidence.stored import StoredRun
from abreast.publish import contents
from abreast.publish.clone import Clone, Content
from abreast.publish.git import TransientError, UnexplainedError
from abreast.publish.packing import Packed, evidence_in, pack
from abreast.publish.remote import Remote, parse_remote
from abreast.publish.scan import refuse_secrets
from abreast.report.document import printable

Outcome = Literal["pushed", "already there", "would push"]

PAUSES_S = (0.25, 0.5, 1, 2, 4, 8, 8)  # the longest wait before each further attempt


class Pushed(msgspec.Struct, frozen=True, kw_only=True):
    """Where a run is, or would be."""

    remote: str  # safe to show
    path: str  # of the run's folder in the repository
    files: list[str]  # within that folder
    commit: str | None  # the one that this call made
    outcome: Outcome
    notes: list[str] = []


def push_run(
    run: StoredRun,
    summary: Summary,
    remote: str,
    *,
    token: str | None,
    logs: bool | None = None,
    dry_run: bool = False,
) -> Pushed:
    """Add a verified run to the default branch of a git remote, with `summary` and its reports.

    A run that is not publishable is archived apart. A dry run does not contact the remote.
    """
    target = parse_remote(remote, token)
    try:
        with tempfile.TemporaryDirectory(prefix="abreast-publish-") as scratch:
            copy = pack(run, summary, Path(scratch, "run"), logs=logs)
            refuse_secrets(copy.folder, copy.files, {**os.environ, "GIT_TOKEN": token or ""})
            delivery = _Delivery(run.receipt, summary, copy, target)
            pushed = delivery.result("would push") if dry_run else delivery.send()
    except OSError as error:
        fix = "Make room in the temporary folder, or set TMPDIR to another."
        raise EvidenceError(f"the run cannot be packed ({error.strerror})", fix=fix) from None
    notes: list[str] = []
    if pushed.outcome != "already there":
        notes += _notes_on(copy.left_out)
    elif logs:
        notes.append("A published run is never changed, so no log was added to it.")
    if token is not None and target.token is None:
        notes.append("The token is not used, because this remote is not reached over HTTP.")
    return msgspec.structs.replace(pushed, notes=notes)


def _notes_on(left_out: list[str]) -> Iterator[str]:
    strays = [name for name in left_out if not name.startswith(f"{layout.LOGS}/")]
    if count := len(left_out) - len(strays):
        files = "1 file" if count == 1 else f"{count:,} files"
        yield f"Left out: {files} under {layout.LOGS}/, which --logs sends."
    if strays:
        yield f"Left out, as no part of a run: {', '.join(strays)}."


class _Delivery:
    """Each attempt starts from a fresh clone, so it is right whatever became of the last one."""

    def __init__(self, receipt: Receipt, summary: Summary, copy: Packed, remote: Remote) -> None:
        self._receipt, self._summary, self._remote = receipt, summary, remote
        self._copy, self._files = copy.folder, copy.files
        self._path = contents.path_of(summary)
        self._sent: list[str] = []  # commits that may have landed though no answer came
        self._lean = True

    def result(self, outcome: Outcome, commit: str | None = None) -> Pushed:
        """Describe the run's place in the repository."""
        remote, path, files = self._remote.shown, self._path, self._files
        return Pushed(remote=remote, path=path, files=files, commit=commit, outcome=outcome)

    def send(self) -> Pushed:
        """Push until the run is there, or the attempts are used up."""
        pauses = iter(PAUSES_S)
        while True:
            try:
                return self._attempt()
            except UnexplainedError:
                if not self._lean:
                    raise
                self._lean = False  # servers refuse shallow and partial clones in many ways
            except TransientError as error:
                if (pause := next(pauses, None)) is None:
                    problem = f"gave up after {len(PAUSES_S) + 1} attempts: {error.problem}"
                    fix = "Publish again later. A run is never added twice."
                    raise EvidenceError(problem, place=error.place, fix=fix) from None
                time.sleep(random.uniform(pause / 2, pause))

    def _attempt(self) -> Pushed:
        clone = Clone(self._remote, self._copy.parent, lean=self._lean)
        contents.require_known_format(clone)
        if path := contents.find_run(clone, self._summary.run_id):
            return self._found(clone, path)
        files: dict[str, Content] = {f"{self._path}/{n}": self._copy / n for n in self._files}
        files |= contents.files_beside(clone, self._receipt, self._summary)
        verb = "Publish" if self._summary.publishable else "Archive"
        message = f"{verb} {self._path}\n\nRecipe digest: {self._summary.recipe_digest}\n"
        self._sent.append(commit := clone.commit(files, message))
        clone.push(commit)
        return self.result("pushed", commit)

    def _found(self, clone: Clone, path: str) -> Pushed:
        # The digests are of the plain files, so another build of zlib makes no difference.
        theirs = read_digests(clone.read(f"{path}/{layout.DIGESTS}") or b"")
        ours = read_digests((self._copy / layout.DIGESTS).read_bytes())
        if evidence_in(theirs) != evidence_in(ours):
            problem = f"{printable(path)} holds a run with this id and other content"
            fix = "A published run is never replaced. Run the recipe again, and publish that."
            raise EvidenceError(problem, place=self._remote.shown, fix=fix)
        self._path, inside = path, f"{path}/"
        self._files = sorted(n.removeprefix(inside) for n in clone.blob_ids if n.startswith(inside))
        if clone.head in self._sent:
            return self.result("pushed", clone.head)
        return self.result("already there")
