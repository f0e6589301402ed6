"""Serve Switchyard on loopback until SIGINT or SIGTERM. Its wheel has no command of its own."""

import argparse
import signal
from importlib.metadata import version

from switchyard_rust.server import Server

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="switchyard", description=__doc__)
    parser.add_argument("routes", metavar="ROUTES.toml", help="Switchyard's configuration")
    parser.add_argument("port", metavar="PORT", type=int, help="the port to listen on")
    parser.add_argument(
        "--version", action="version", version=f"switchyard {version('nemo-switchyard')}"
    )
    args = parser.parse_args()

    # Blocked before the server starts its threads, so that only sigwait receives them.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        server = Server(args.routes, args.port)
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        parser.exit(1, f"switchyard: {error}\n")
    with server:
        print(server.base_url, flush=True)
        signal.sigwait(STOP_SIGNALS)


if __name__ == "__main__":
    main()
