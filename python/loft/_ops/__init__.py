"""What each of PyTorch's ops is in loft. Importing a table registers its rules.

A call with a fast tensor takes the first of these that accepts it: a rule for the Python function,
a rule for each ATen op that it leads to, one of PyTorch's decompositions, or PyTorch itself. A rule
must give PyTorch's derivatives at kinks too, since weights and inputs are often exactly zero.
"""

from loft._ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    creation,
    dropout,
    functional,
    images,
    indexing,
    losses,
    norms,
    products,
    recurrent,
    reductions,
    resampling,
    shapes,
    sorting,
)
from loft._ops.fallback import FallbackWarning, allow_fallback, fall_back, long_tail

__all__ = ["FallbackWarning", "allow_fallback", "fall_back", "long_tail"]
