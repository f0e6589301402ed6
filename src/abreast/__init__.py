"""Measure what the hop between a coding agent and its model really costs.

The names in `__init__.pyi` are the public interface. They load on first use, so that the command
line starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
