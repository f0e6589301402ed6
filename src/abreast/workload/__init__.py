"""Traces in, planned requests out. No sockets and no clocks."""
