"""End a run folder: write its summary and reports, and seal it."""

from pathlib import Path

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.analysis.summary import Summary
from abreast.evidence import layout
from abreast.evidence.digests import seal
from abreast.evidence.stored import StoredRun
from abreast.report.formats import result_files


def conclude(folder: Path) -> Summary:
    """Write the summary and reports of the evidence that is on disk, and seal the folder."""
    summary = summarise(Analysis(StoredRun(folder)))
    contents = result_files(summary)
    msgspec.json.decode(contents[layout.SUMMARY], type=Summary)  # it must read back
    for name, content in contents.items():
        layout.write_atomically(folder / name, content)
    seal(folder)
    return summary
