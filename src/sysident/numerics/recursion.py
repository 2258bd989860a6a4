"""The linear state recursion: every simulation and steady predictor runs through it."""

import numpy as np

from sysident.numerics.arrays import TINY, Array, Indices, dense, frozen
from sysident.numerics.compiled import kernel, vector_kernel
from sysident.numerics.lifting import run_lifted

_LEAST_LIFTED, _MOST_LIFTED = 1000, 32  # samples in a stretch; states, or signals


@vector_kernel
def _advance(
    panels: Array,
    columns: Indices,
    edges: Indices,
    state: Array,
    samples: Array,
    level: Array,
    places: Indices,
    start: int,
    stride: int,
    out: Array,
) -> None:
    """Multiply [state; signals; 1] by a matrix stored as panels of four rows.

    Signal k at time t is ``samples[places[k] + t * stride] - level[k]``.
    """
    order, outputs = len(state), out.shape[1]
    vector, result = np.ones(order + len(places) + 1), np.zeros(4 * (len(edges) - 1))
    for i in range(order):
        vector[i] = state[i]
    for row in range(len(out)):
        now = (start + row) * stride
        for k in range(len(places)):
            vector[order + k] = samples[np.uint64(places[k] + now)] - level[k]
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
        for column in range(width - 1, -1, -1):  # the state is the last thing to be ready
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
    count, channels = signals.shape
    level = np.zeros(channels) if level is None else dense(level)
    state = np.array(state, dtype=np.float64)
    out = np.empty((count, len(system) - len(state)))
    if taps is None or np.array_equal(taps, np.arange(channels)[:, None] * np.array([1, 0])):
        starts = np.zeros(1, dtype=np.int64)
        _run(system, state[None], signals, level, starts, np.array([[0, count]]), out)
        return out, state
    packed, reach = _pack(dense(system)), 0 if history is None else len(history)
    pieces = [(signals, out[reach:])]
    if history is not None and reach:
        pieces.insert(0, (np.vstack([history, signals[:reach]]), out[:reach]))
    for source, part in pieces:
        samples, places, stride = _flat(source)
        places = places[taps[:, 0]] - stride * taps[:, 1]
        _advance(*packed, state, samples, level[taps[:, 0]], places, reach, stride, part)
    return out, state


def run_stretches(system: Array, states: Array, signals: Array, bounds: Indices) -> Array:
    """`run_system` on each (start, stop) stretch from its own row of ``states``; zero elsewhere."""
    out, level = np.zeros((len(signals), len(system) - states.shape[1])), np.zeros(signals.shape[1])
    _run(system, states.copy(), signals, level, bounds[:, 0].copy(), bounds.copy(), out)
    return out


def run_abreast(system: Array, states: Array, signals: Array, starts: Indices, count: int) -> Array:
    """The outputs (starts, count, ·) from each start and its row of ``states``, which moves on."""
    out = np.empty((len(starts) * count, len(system) - states.shape[1]))
    rows = count * (np.arange(len(starts))[:, None] + np.arange(2))
    _run(system, states, signals, np.zeros(signals.shape[1]), starts.copy(), rows, out, lift=False)
    return out.reshape(len(starts), count, -1)


def _run(
    system: Array,
    states: Array,
    signals: Array,
    level: Array,
    starts: Indices,
    rows: Indices,
    out: Array,
    *,
    lift: bool = True,
) -> None:
    """From each start and state, fill a (start, stop) of ``out``. Those three are used up."""
    system, (samples, places, stride) = dense(system), _flat(signals)
    arguments = system, states, samples, level, places, stride, starts, rows, out
    small = 0 < states.shape[1] <= _MOST_LIFTED and len(level) <= _MOST_LIFTED and out.shape[1]
    if lift and small and len(out) >= _LEAST_LIFTED * len(rows):
        run_lifted(*arguments)
    _advance_stretches(*arguments)


@kernel
def _advance_stretches(
    system: Array,
    states: Array,
    samples: Array,
    level: Array,
    places: Indices,
    stride: int,
    starts: Indices,
    rows: Indices,
    out: Array,
) -> None:
    panels, columns, edges = _pack(system)
    for k in range(len(starts)):
        part = out[rows[k, 0] : rows[k, 1]]
        _advance(panels, columns, edges, states[k], samples, level, places, starts[k], stride, part)


def _flat(signals: Array) -> tuple[Array, Indices, int]:
    """(N, channels) as a vector, without a copy if it is stored by rows or by columns.

    Also returns where each channel starts, and the distance between its samples.
    """
    count, channels = signals.shape
    if signals.flags.f_contiguous:
        return frozen(signals.T.reshape(-1)), count * np.arange(channels), 1
    return frozen(signals.ravel()), np.arange(channels), channels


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


def system_blocks(system: Array, order: int) -> tuple[Array, Array, Array, Array]:
    """A, B, C and D of a `system_matrix`, as views."""
    upper, lower = system[:order], system[order:]
    return upper[:, :order], upper[:, order:-1], lower[:, :order], lower[:, order:-1]


def free_responses(A: Array, C: Array, length: int) -> Array:
    """C Aᵗ for t < length, as (t, outputs, order), cut short once it has died out or blown up."""
    outputs, order = C.shape
    rows, power = C, A
    with np.errstate(over="ignore", invalid="ignore"):
        while len(rows) < length * outputs and 1e-16 < np.abs(power).max(initial=0.0) < 1e50:
            rows = np.concatenate([rows, rows[: length * outputs - len(rows)] @ power])
            power = power @ power
    return rows[: length * outputs].reshape(min(len(rows) // outputs, length), outputs, order)
