"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` as serial code that releases the GIL, cached on disk.

    Numba's own parallel loops kill forked DataLoader workers, so callers use threads instead.
    """
    return numba.njit(nogil=True, cache=True, error_model="numpy")(function)
