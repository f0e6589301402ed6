"""Serve the simulator."""

from abreast.simulator import serve

simulate = serve
