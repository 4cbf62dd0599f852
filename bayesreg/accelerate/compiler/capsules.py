"""The C functions that SciPy's Cython modules export for compiled code."""

from __future__ import annotations

import ctypes
from typing import Any

from scipy import LowLevelCallable

_POINTER = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def signature(capsule: Any) -> str:
    """The C signature of the function in one of a module's ``__pyx_capi__``."""
    return str(LowLevelCallable(capsule).signature)


def address(capsule: Any) -> int:
    """The address of the function in one of a module's ``__pyx_capi__``."""
    pointer = _POINTER(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(pointer(capsule, signature(capsule).encode()))
