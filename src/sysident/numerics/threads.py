"""Keep BLAS on one thread while we work on small matrices."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController


class _OneThread:
    """A re-entrant limit: the first caller in sets it, and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._counts: list[tuple[Any, int]] = []

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        return list(ThreadpoolController().select(user_api="blas").lib_controllers)

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                counts = ((library, library.get_num_threads()) for library in self._libraries)
                self._counts = [(library, count) for library, count in counts if count != 1]
                for library, _ in self._counts:
                    library.set_num_threads(1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                for library, count in self._counts:
                    library.set_num_threads(count)


_ONE_THREAD = _OneThread()
if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that another thread held
    os.register_at_fork(after_in_child=lambda: setattr(_ONE_THREAD, "_lock", threading.Lock()))


def single_threaded[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Run a function with BLAS on one thread.

    NumPy and SciPy each bring a pool of spinning threads. Calls that alternate between them on
    small matrices run many times slower than on one thread.
    """

    @functools.wraps(function)
    def limited(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _ONE_THREAD:
            return function(*args, **kwargs)

    return limited
