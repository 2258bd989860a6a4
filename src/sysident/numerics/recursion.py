"""The linear state recursion: every simulation and steady predictor runs through it."""

import numpy as np

from sysident.numerics.arrays import Array, Indices, dense, frozen
from sysident.numerics.compiled import kernel, vector_kernel
from sysident.numerics.linalg import spectral_radius

TINY = 1e-150  # decayed states are cut to zero here, before they turn into slow subnormal numbers
_LIFT, _BLOCKS, _LEAST_LIFTED = 12, 1024, 20_000


@vector_kernel
def _advance(
    panels: Array,
    columns: Indices,
    edges: Indices,
    state: Array,
    signals: Array,
    level: Array,
    taps: Indices,
    start: int,
    out: Array,
) -> None:
    """Multiply [state; tapped signals; 1] by a matrix stored as panels of four rows."""
    order, outputs = len(state), out.shape[1]
    vector, result = np.ones(order + len(taps) + 1), np.zeros(4 * (len(edges) - 1))
    for i in range(order):
        vector[i] = state[i]
    for row in range(len(out)):
        for k in range(len(taps)):
            channel = np.uint64(taps[k, 0])
            vector[order + k] = (
                signals[np.uint64(start + row - taps[k, 1]), channel] - level[channel]
            )
        for panel in range(len(edges) - 1):
            s0 = s1 = s2 = s3 = 0.0
            entry, stop = np.uint64(edges[panel]), np.uint64(edges[panel + 1])
            while entry < stop:
                value = vector[np.uint64(columns[entry])]
                s0 += panels[entry, 0] * value
                s1 += panels[entry, 1] * value
                s2 += panels[entry, 2] * value
                s3 += panels[entry, 3] * value
                entry += np.uint64(1)
            result[4 * panel] = s0
            result[4 * panel + 1] = s1
            result[4 * panel + 2] = s2
            result[4 * panel + 3] = s3
        for i in range(order):
            vector[i] = 0.0 if abs(result[i]) < TINY else result[i]
        for i in range(outputs):
            out[row, i] = result[order + i]
    for i in range(order):
        state[i] = vector[i]


@kernel
def _pack(matrix: Array) -> tuple[Array, Indices, Indices]:
    """Panels of four rows without their zero columns, so that companion forms cost O(n)."""
    height, width = matrix.shape
    count = (height + 3) // 4
    panels, columns = np.zeros((count * width + 1, 4)), np.zeros(count * width + 1, dtype=np.int64)
    edges = np.zeros(count + 1, dtype=np.int64)
    entry = 0
    for panel in range(count):
        for column in range(width):
            used = False
            for i in range(min(4, height - 4 * panel)):
                panels[entry, i] = matrix[4 * panel + i, column]
                used = used or panels[entry, i] != 0.0
            if used:
                columns[entry] = column
                entry += 1
        edges[panel + 1] = entry
    return panels, columns, edges


def run_system(
    system: Array,
    state: Array,
    signals: Array,
    *,
    level: Array | None = None,
    taps: Indices | None = None,
    history: Array | None = None,
) -> tuple[Array, Array]:
    """Run [x⁺; y] = system [x; z; 1] over ``signals`` (N, channels); return y and the last x⁺.

    z(t) is ``signals[t] - level``. With ``taps``, rows of (channel, lag), z_k(t) is that channel
    that many samples earlier, and ``history`` holds the samples before the first.
    """
    channels = signals.shape[1]
    level = np.zeros(channels) if level is None else dense(level)
    direct = np.arange(channels)[:, None] * np.array([1, 0])
    taps = direct if taps is None else taps
    if (
        len(signals) >= _LEAST_LIFTED
        and np.array_equal(taps, direct)
        and _lifts_well(system, len(state))
    ):
        return _run_lifted(system, state, signals, level)
    packed, taps = _pack(dense(system)), np.array(taps, dtype=np.int64, order="C")
    state = np.array(state, dtype=np.float64)
    out = np.empty((len(signals), len(system) - len(state)))
    reach = 0 if history is None else len(history)
    if history is not None and reach:
        opening = frozen(np.vstack([history, signals[:reach]]))
        _advance(*packed, state, opening, level, taps, reach, out[:reach])
    _advance(*packed, state, frozen(np.ascontiguousarray(signals)), level, taps, reach, out[reach:])
    return out, state


def _lifts_well(system: Array, order: int) -> bool:
    """Whether the system is small, and a power of its A keeps the poles where they are."""
    A = system[:order, :order]
    small = 2 < order <= 32 and 1 < system.shape[1] - order <= 8
    return small and spectral_radius(A) <= 1 and np.abs(np.linalg.matrix_power(A, _LIFT)).max() < 10


def _run_lifted(system: Array, state: Array, signals: Array, level: Array) -> tuple[Array, Array]:
    """Step the state `_LIFT` samples at a time; matrix products give the samples between."""
    order, channels = len(state), signals.shape[1]
    units = np.eye(order + _LIFT * channels + 1)  # the state, a block of signals, and 1
    later = units[:order]
    readings: list[Array] = []
    for first in range(order, len(units) - 1, channels):
        both = system @ np.vstack([later, units[first : first + channels], units[-1]])
        later, readings = both[:order], [*readings, both[order:]]
    reading, identity = np.vstack(readings).T, np.eye(order)
    stepper = system_matrix(later[:, :order], identity, identity, 0 * identity)
    out, whole = np.empty((len(signals), len(system) - order)), len(signals) // _LIFT * _LIFT
    levels = np.tile(level, _LIFT)
    for low in range(0, whole, _LIFT * _BLOCKS):
        rows = slice(low, min(low + _LIFT * _BLOCKS, whole))
        blocks = np.ones(((rows.stop - low) // _LIFT, len(units)))
        np.subtract(signals[rows].reshape(len(blocks), -1), levels, out=blocks[:, order:-1])
        blocks[:, :order], state = run_system(
            stepper, state, blocks[:, order:] @ later[:, order:].T
        )
        np.matmul(blocks, reading, out=out[rows].reshape(len(blocks), -1))
    out[whole:], state = run_system(system, state, signals[whole:], level=level)
    return out, state


def system_matrix(
    A: Array,
    B: Array,
    C: Array,
    D: Array,
    drift: Array | float = 0.0,
    offset: Array | float = 0.0,
) -> Array:
    """[[A, B, drift], [C, D, offset]], as `run_system` takes it."""
    order = len(A)
    system = np.empty((order + len(C), order + B.shape[1] + 1))
    system[:order, :order], system[:order, order:-1], system[:order, -1] = A, B, drift
    system[order:, :order], system[order:, order:-1], system[order:, -1] = C, D, offset
    return system


def free_responses(A: Array, C: Array, length: int) -> Array:
    """C Aᵗ for t < length, as (t, outputs, order), cut short once it has died out or blown up."""
    outputs, order = C.shape
    rows, power = C, A
    with np.errstate(over="ignore", invalid="ignore"):
        while len(rows) < length * outputs and 1e-16 < np.abs(power).max(initial=0.0) < 1e50:
            rows = np.concatenate([rows, rows[: length * outputs - len(rows)] @ power])
            power = power @ power
    return rows[: length * outputs].reshape(min(len(rows) // outputs, length), outputs, order)


@kernel
def _advance_stretches(
    panels: Array,
    columns: Indices,
    edges: Indices,
    states: Array,
    signals: Array,
    bounds: Indices,
    out: Array,
) -> None:
    level, taps = np.zeros(signals.shape[1]), np.zeros((signals.shape[1], 2), dtype=np.int64)
    for channel in range(len(taps)):
        taps[channel, 0] = channel
    for k in range(len(bounds)):
        start, stop = bounds[k, 0], bounds[k, 1]
        _advance(panels, columns, edges, states[k], signals, level, taps, start, out[start:stop])


def run_stretches(system: Array, states: Array, signals: Array, bounds: Indices) -> Array:
    """`run_system` on each (start, stop) stretch from its own row of ``states``; zero elsewhere."""
    if len(bounds) == 1 and bounds[0, 1] - bounds[0, 0] == len(signals) >= _LEAST_LIFTED:
        return run_system(system, states[0], signals)[0]
    out = np.zeros((len(signals), len(system) - states.shape[1]))
    _advance_stretches(*_pack(dense(system)), states.copy(), frozen(signals), bounds, out)
    return out
