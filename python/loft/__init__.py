"""Gradients through training loops. `import loft.higher as higher` runs a PyTorch script on it."""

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

__all__ = [
    "Error",
    "graph_nodes",
    "live_bytes",
    "memory_report",
    "peak_bytes",
    "profile",
    "reset_peak",
    "set_memory_limit",
]
