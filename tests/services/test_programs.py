"""The folder in which an outside program works holds replies, so it must never be left behind."""

import subprocess
import sys
from pathlib import Path

from support.lifecycle import wait_until

from abreast.services.programs import private_folder

HOLDER = """
from abreast.services.programs import private_folder
with private_folder() as folder:
    (folder / "rows").write_text("a reply")
    print(folder, flush=True)
    input()
"""


def test_a_private_folder_goes_with_its_block(tmp_path):
    with private_folder(str(tmp_path)) as folder:
        (folder / "rows").write_text("a reply")
        assert folder.parent == tmp_path
    assert not folder.exists()


def test_a_private_folder_goes_after_kill_9():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        folder = Path(holder.stdout.readline().strip())
        assert (folder / "rows").exists()
        holder.kill()
    wait_until(lambda: not folder.exists())
