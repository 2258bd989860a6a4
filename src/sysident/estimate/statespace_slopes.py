"""The normal equations of a state-space predictor, in the coordinates of `Predictor.stepped`.

An output's derivatives with respect to the state equation are the states of the transposed system,
run on each signal that drives it. One lattice for each signal spans those of all the outputs, so
the cost does not grow with their number.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from sysident.estimate.predictor import Predictor, Structure
from sysident.numerics.arrays import Array, Indices, dense
from sysident.numerics.compiled import vector_kernel
from sysident.numerics.lattice import lattice_for, run_lattice
from sysident.numerics.recursion import run_abreast

_CHUNK = 2048  # rows in memory at a time


@vector_kernel
def _fill_rows(
    rotations: Array,
    growth: float,
    traced: Array,
    errors: Array,
    whiten: Array,
    starts: Indices,
    noise_at: int,
    states: Array,
    rows: Array,
) -> None:
    """Each row is the lattices' states, the outputs' own regressors, and the whitened errors.

    ``traced`` holds the drivers and then those regressors. The errors drive too, from column
    ``noise_at``, unless that is 0.
    """
    shared, ny = states.shape[1], len(whiten)
    count = shared // len(rotations)
    drives, own = np.zeros((rows.shape[1], count)), traced.shape[2] - count
    for piece in range(len(starts)):
        out, known, error = rows[piece], traced[piece], errors[starts[piece] :]
        for j in range(count):
            for t in range(len(out)):
                drives[t, j] = known[t, j] + 1e-100  # keeps a decay away from slow subnormals
        for j in range(own):
            for t in range(len(out)):
                out[t, np.uint64(shared + j)] = known[t, np.uint64(count + j)]
        for k in range(ny):
            for t in range(len(out)):
                total = 0.0
                for j in range(ny):
                    total += whiten[k, j] * error[t, j]
                out[t, np.uint64(shared + own + k)] = total
            for t in range(len(out) if noise_at else 0):
                drives[t, np.uint64(noise_at + k)] += error[t, k]
        run_lattice(rotations, growth, drives, states[piece], out)


@lru_cache(maxsize=64)
def _places(shared: int, own: int, ny: int) -> Indices:
    """For each output, where the shared columns, its own and the error's lie among them all."""
    return np.array(
        [
            np.r_[:shared, shared + k * own : shared + (k + 1) * own, shared + ny * own]
            for k in range(ny)
        ]
    )


class Slopes:
    """The derivatives of a predictor's outputs, whitened by ``whiten``.

    ``states`` are its initial states, and ``errors`` (time, ny) those that it then makes.
    """

    def __init__(
        self,
        structure: Structure,
        predictor: Predictor,
        states: Array,
        errors: Array,
        whiten: Array,
    ) -> None:
        data, n, matrix = structure.prepared, predictor.order, predictor.matrix
        self._structure, self._states, self._errors, self._whiten = (
            structure,
            states,
            errors,
            whiten,
        )
        self._drivers, self._own = structure.sizes(n)
        self._shared = n * self._drivers
        self._lattice, self._mixes = lattice_for(
            dense(matrix[:n, :n].T), whiten @ matrix[n:, :n], max(structure.groups)
        )
        units, blank = np.eye(matrix.shape[1]), np.zeros((data.ny, matrix.shape[1]))
        u, ones = units[n + data.ny : -1], units[-1:][: data.offset]
        drivers = [matrix[n:, :n] @ units[:n], u, blank[: data.ny * structure.noise], ones]
        direct = [units[: n * (data.ny > 1)], u[: data.nu * structure.feedthrough], ones]
        self._tracer = np.concatenate([matrix[:n], *drivers, *direct])

    def normal_equations(self, basis_of: Callable[[int], Array]) -> tuple[Array, Array]:
        """``basis_of(length)`` is an orthonormal (time, ny, ·) of the responses to a state."""
        ny = len(self._whiten)
        width, places = self._shared + self._own + ny, _places(self._shared, self._own, ny)
        gram, total = np.zeros((width, width)), np.zeros((places[0, -1] + 1,) * 2)
        for length, members in self._structure.groups.items():
            basis, together = basis_of(length), max(1, _CHUNK // length)
            free = basis.shape[2]
            basis = basis.reshape(len(basis), ny * free)
            for low in range(0, len(members), together):
                batch = members[low : low + together]
                overlaps = np.zeros((len(batch), ny * free, width))
                for first, rows in self._rows(batch, length):
                    flat, near = rows.reshape(-1, width), basis[first : first + rows.shape[1]]
                    gram += flat.T @ flat
                    if len(near):
                        overlaps += near.T @ rows[:, : len(near)]
                # What the initial states can explain is not the parameters' to explain.
                by_output = overlaps.reshape(len(batch), ny, free, width).transpose(1, 3, 0, 2)
                explained = np.zeros((len(total), len(batch) * free))
                for k in range(ny):
                    explained[places[k]] += self._of_output(k, by_output[k].reshape(width, -1))
                total -= explained @ explained.T
        for k in range(ny):
            part = self._of_output(k, self._of_output(k, gram).T)
            total[np.ix_(places[k], places[k]) if ny > 1 else ...] += part
        return total[:-1, :-1], -total[:-1, -1]

    def _of_output(self, k: int, matrix: Array) -> Array:
        """Turn a matrix's rows from the columns of `_fill_rows` into one output's."""
        mix, shared, stop = self._mixes[k], self._shared, self._shared + self._own
        out = np.empty((stop + 1, matrix.shape[1]))
        by_driver = matrix[:shared].reshape(len(mix), self._drivers, -1).swapaxes(0, 1)
        np.matmul(mix, by_driver, out=out[:shared].reshape(by_driver.shape))
        out[shared:stop], out[stop] = matrix[shared:stop], matrix[stop + k]
        return out

    def _rows(self, stretches: Indices, length: int) -> Iterator[tuple[int, Array]]:
        """Chunks (stretch, time, columns) of stretches of one length, each with its first time."""
        data, states = self._structure.prepared, self._states[stretches]
        noise_at = (data.ny + data.nu) * self._structure.noise
        lanes = np.zeros((len(stretches), self._shared))
        for first in range(0, length, _CHUNK):
            starts, count = data.bounds[stretches, 0] + first, min(_CHUNK, length - first)
            traced = run_abreast(self._tracer, states, data.signals.T, starts, count)
            rows = np.empty((len(stretches), count, self._shared + self._own + data.ny))
            _fill_rows(
                *self._lattice, traced, self._errors, self._whiten, starts, noise_at, lanes, rows
            )
            yield first, rows
