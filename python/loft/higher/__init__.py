"""higher's API on loft: `import loft.higher as higher`. docs/python.md is the manual."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "loft.higher runs PyTorch's models, and PyTorch is not installed: pip install torch",
        name="torch",
    )

from loft import _dispatch  # noqa: F401
from loft._ops import FallbackWarning, allow_fallback
from loft.higher import optim, patch, utils
from loft.higher._context import innerloop_ctx, write_back
from loft.higher._tasks import run_tasks
from loft.higher._unroll import unroll
from loft.higher.optim import create_diff_optim, get_diff_optim, register_optim
from loft.higher.patch import monkeypatch

__all__ = [
    "FallbackWarning",
    "allow_fallback",
    "create_diff_optim",
    "get_diff_optim",
    "innerloop_ctx",
    "monkeypatch",
    "optim",
    "patch",
    "register_optim",
    "run_tasks",
    "unroll",
    "utils",
    "write_back",
]
