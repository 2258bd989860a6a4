"""The one decorator for Numba kernels."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher


def _source_files(function: Any, seen: set[Any]) -> set[str]:
    """The files of a kernel and of every kernel that it calls, however deeply."""
    seen.add(function)
    files = {function.__code__.co_filename}
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        if isinstance(callee, Dispatcher) and callee.py_func not in seen:
            files |= _source_files(callee.py_func, seen)
    return files


@functools.cache
def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


class _CalleeAwareCache(FunctionCache):  # type: ignore[misc]
    """Numba keys a kernel on its own file alone, so an upgraded callee would run stale."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        sources = sorted(_digest(path) for path in _source_files(self._py_func, set()))
        return (*super()._index_key(signature, codegen), tuple(sources))


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if isinstance(dispatcher, Dispatcher):
        # With no writable folder Numba refuses to cache; each process then compiles afresh.
        with contextlib.suppress(RuntimeError):
            dispatcher._cache = _CalleeAwareCache(function)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a module-level function on first use, and cache it on disk.

    Import callees by name (``from module import callee``), so that the cache sees them.
    """
    return _compile(function)


def vector_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, but sums may be reordered and fused, which lets loops vectorise.

    NaN and infinity keep their meaning.
    """
    return _compile(function, fastmath={"reassoc", "contract"})


def entry_point[Function: Callable[..., Any]](function: Function, *arguments: Any) -> Function:
    """A kernel for the types of these arguments, without Numba's look-up of types at each call.

    That look-up can take longer than a small step. Nothing is checked in its place, so a caller
    passes only arrays of its own, or ones whose type and shape it has tested.
    """
    if not isinstance(function, Dispatcher):  # compilation is turned off
        return function
    return cast(Function, function.compile(tuple(map(numba.typeof, arguments))))
