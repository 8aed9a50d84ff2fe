"""How kernels are compiled."""

from typing import Any

from numba import njit

FLAGS: dict[str, Any] = {"fastmath": {"contract", "arcp"}, "error_model": "numpy", "nogil": True}
_UNEXPORTED: dict[str, Any] = {**FLAGS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_UNCOUNTED: dict[str, Any] = {**_UNEXPORTED, "_nrt": False}

kernel = njit(cache=True, **FLAGS)

# For what only kernels call. With reference counting off, a slice costs nothing.
allocating = njit(**_UNEXPORTED)
inner = njit(**_UNCOUNTED)
inlined = njit(forceinline=True, **_UNCOUNTED)
