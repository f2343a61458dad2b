"""Gradients through training loops. `import loft.higher as higher` runs a PyTorch script on it."""

import importlib
from typing import TYPE_CHECKING, Any

from loft._inspect import (
    graph_nodes,
    live_bytes,
    memory_report,
    peak_bytes,
    profile,
    reset_peak,
    set_memory_limit,
)
from loft._library import Error

if TYPE_CHECKING:
    from loft._attribution import Attribution, AttributionWarning, attribute

__all__ = [
    "Attribution",
    "AttributionWarning",
    "Error",
    "attribute",
    "graph_nodes",
    "live_bytes",
    "memory_report",
    "peak_bytes",
    "profile",
    "reset_peak",
    "set_memory_limit",
]


def __getattr__(name: str) -> Any:
    """Attribution needs PyTorch, which is imported only when it is used."""
    if name in __all__:
        return getattr(importlib.import_module("loft._attribution"), name)
    raise AttributeError(f"module 'loft' has no attribute {name!r}")
