"""A simulated model server, and gateways with known faults in front of it."""

from abreast.simulator.server import listening, serve

__all__ = ["listening", "serve"]
