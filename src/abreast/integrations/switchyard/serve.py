"""Serve a released Switchyard until SIGINT or SIGTERM. Its wheel has no command of its own.

This file runs as a script, in Switchyard's environment. Its flags are those of switchyard-server.
"""

import argparse
import signal
from importlib.metadata import version

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def main() -> None:
    """Run the command line."""
    name = f"switchyard {version('nemo-switchyard')}"
    parser = argparse.ArgumentParser(prog="switchyard", description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--host", choices=["127.0.0.1"], help="the wheel listens nowhere else")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--version", action="version", version=name)
    args = parser.parse_args()

    # Blocked before the server starts its threads, so that only sigwait receives them.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        from switchyard_rust.server import Server  # type: ignore[import-not-found]

        server = Server(args.config, args.port)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        # Its causes repeat a parse error twice. Only a service's last lines reach the user.
        words = str(error).partition("\n: ")[0].replace(args.config, "(the copy in logs/)")
        parser.exit(1, f"{name}: {' '.join(words.split())}\n")
    with server:
        print(server.base_url, flush=True)
        signal.sigwait(STOP_SIGNALS)


if __name__ == "__main__":
    main()
