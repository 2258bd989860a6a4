"""A linear system sampled exactly, with the sensitivities of its outputs."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import expm

from sysident.greybox.dynamics import WINDOW, Run, Stretch, parameter_function, windows
from sysident.greybox.system import System
from sysident.numerics.arrays import Array
from sysident.numerics.recursion import free_responses, run_system


def system_matrices(system: System, theta: Array) -> Array:
    """[[A, B, b], [C, D, d]], followed by its slope for each parameter."""
    flat = parameter_function(system, "matrix", theta)
    return flat.reshape(len(flat), len(system.roots), -1)


def drivers(stretch: Stretch, rows: slice = slice(0, None)) -> Array:
    """The inputs, and their changes to the next sample if they move in straight lines."""
    u = stretch.u[rows]
    if not stretch.ramped:
        return u
    following = min(rows.start + len(u), len(stretch.u) - 1)
    return np.hstack([u, np.diff(u, axis=0, append=stretch.u[following, None])])


class SampledSystem:
    """[x⁺; y] = ``matrix`` [x; `drivers`; 1], exact for held or straight-line inputs."""

    def __init__(self, system: System, theta: Array, dt: float, ramped: bool) -> None:
        order, nu = len(system.x), system.nu
        self.order, self._dt = order, dt
        continuous = system_matrices(system, theta)
        self.A = continuous[0, :order, :order]
        self._wide = np.zeros((*continuous.shape[:2], order + nu * (1 + ramped) + 1))
        self._wide[..., : order + nu] = continuous[..., :-1]
        self._wide[..., -1] = continuous[..., -1]
        size = self._wide.shape[2]
        self._exponent = np.zeros((size, size))
        self._exponent[:order] = self._wide[0, :order] * dt
        # Driving columns get unit size, so that their units cannot upset the exponential.
        self._scale = np.abs(self._exponent).max(axis=0)
        self._scale[:order] = 1.0
        self._scale[self._scale == 0] = 1.0
        if ramped:
            self._scale[order + nu : -1] = self._scale[order : order + nu]
            self._exponent[order : order + nu, order + nu : -1] = np.diag(
                self._scale[order + nu : -1]
            )
        self._exponent /= self._scale
        self.matrix = self._wide[0].copy()
        self.is_finite = bool(np.abs(self._exponent).sum() < 1e30 and np.isfinite(continuous).all())
        if self.is_finite:
            self.matrix[:order] = expm(self._exponent)[:order] * self._scale

    @property
    def transition(self) -> Array:
        return np.asarray(self.matrix[: self.order, : self.order])

    @property
    def C(self) -> Array:
        return np.asarray(self.matrix[self.order :, : self.order])

    @cached_property
    def slopes(self) -> Array:
        """d ``matrix``/dθ, from the exponential of [[X, dX], [0, X]]."""
        order, size, slopes = self.order, len(self._exponent), self._wide[1:].copy()
        moves = slopes[:, :order] * (self._dt / self._scale)
        sizes = np.abs(moves).max(axis=(1, 2))
        active = np.flatnonzero(sizes)
        if len(active):
            blocks = np.zeros((len(active), 2 * size, 2 * size))
            blocks[:, :size, :size] = blocks[:, size:, size:] = self._exponent
            blocks[:, :order, size:] = moves[active] / sizes[active, None, None]
            changes = expm(blocks)[:, :order, size:]
            slopes[active, :order] = changes * sizes[active, None, None] * self._scale
        return slopes

    def outputs(self, state: Array, stretch: Stretch) -> Array:
        """The response (N, ny)."""
        return run_system(self.matrix, state, drivers(stretch))[0]

    def states(self, state: Array, signals: Array) -> Array:
        """The states (N, order) under some `drivers`."""
        rows = np.vstack([self.matrix[: self.order], np.eye(self.order, self.matrix.shape[1])])
        return run_system(rows, state, signals)[0]

    def free_responses(self, stretch: Stretch) -> Iterator[Array]:
        """dy/dx(0) for the free initial states, (states, N, ny), window by window.

        Each is cut short once it has died out.
        """
        carried = np.eye(self.order)[:, stretch.free]
        for rows in windows(len(stretch.y)):
            if rows.start:
                carried = np.linalg.matrix_power(self.transition, WINDOW) @ carried
            length = (rows.stop - rows.start) * bool(np.abs(carried).max(initial=0.0) > 1e-16)
            early = free_responses(self.transition, self.C, length)
            flat = early.reshape(-1, self.order) @ carried
            yield flat.T.reshape(carried.shape[1], len(early), len(self.C))

    def runs(self, start: Array, stretch: Stretch) -> Iterator[Run]:
        """The response and all its slopes, window by window, from x(0) and its slopes."""
        order, count, carried = self.order, len(self.slopes), start.copy()
        with_states = np.vstack([self.matrix, np.eye(order, self.matrix.shape[1])])
        for rows, free in zip(windows(len(stretch.y)), self.free_responses(stretch), strict=True):
            signals = drivers(stretch, rows)
            both, carried[0] = run_system(with_states, carried[0], signals)
            y, states = both[:, :-order], both[:, -order:]
            signals, slopes = np.hstack([states, signals]), np.zeros((len(start) - 1, *y.shape))
            for k, slope in enumerate(self.slopes):
                driven = np.hstack([self.matrix[:, :order], slope])
                slopes[k], carried[1 + k] = run_system(driven, carried[1 + k], signals)
            slopes[count:, : free.shape[1]] = free
            yield Run(rows, y, states, slopes, states.size * len(start))
