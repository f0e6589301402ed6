"""End a run folder: write its summary and reports, and seal it."""

from pathlib import Path

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise as summary_of
from abreast.analysis.summary import Summary
from abreast.evidence import layout
from abreast.evidence.digests import seal
from abreast.evidence.stored import StoredRun
from abreast.report.formats import REPORT_FILES, render


def conclude(folder: Path) -> Summary:
    """Write the summary and reports of the evidence that is on disk, and seal the folder."""
    summary = summary_of(Analysis(StoredRun(folder)))
    contents = {name: render(summary, format).encode() for name, format in REPORT_FILES.items()}
    msgspec.json.decode(contents[layout.SUMMARY], type=Summary)  # it must read back
    for name, content in contents.items():
        layout.write_atomically(folder / name, content)
    seal(folder)
    return summary
