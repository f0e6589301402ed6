import zipfile
from pathlib import Path

import pytest

from abreast.errors import InputError
from abreast.services.tool_environment import install


def test_a_script_completes_an_environment_once_and_its_failure_leaves_none(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    with zipfile.ZipFile(tmp_path / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "import sys; open(sys.prefix + '/done', 'a').write('once')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")

    def installed(script):
        return Path(install("tiny==1", python=None, keys=("g",), say=print, script=script).folder)

    folder = installed("import tiny")
    assert (installed("import tiny") / "done").read_text() == "once"
    with pytest.raises(InputError, match="cannot be installed: no engines"):
        installed("raise SystemExit('no engines')")
    assert [path for path in folder.parent.iterdir() if path.is_dir()] == [folder]
