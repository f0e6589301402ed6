"""Start the stand-in: `python examples/openagents/standin --help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Running a folder puts the folder itself on the path, but its modules are a package.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

    from standin.cli import main

    main()
