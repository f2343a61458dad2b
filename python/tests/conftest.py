"""What the tests share. They run in one process, since importing torch takes seconds."""

import loft.higher
import pytest
import torch

collect_ignore = ["scripts"]


@pytest.fixture
def float64():
    """Makes float64 the default type, so that results can be compared to 1e-9."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def no_fallback():
    loft.higher.allow_fallback(False)
    yield
    loft.higher.allow_fallback(True)
