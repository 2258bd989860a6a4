"""A linear model in increments, and its Kalman observer: the reason that MPC has no offset.

The state is (δ, y), where δ is the change that the model's state is about to make if the inputs
hold. A constant load, an operating point and a drift all vanish from increments. Unlike a model
with added disturbance states, this one can be observed for any number of inputs and outputs, with
or without integrators.
"""

import numpy as np

from sysident.errors import ModelError, check_memory
from sysident.models.linear import LinearModel
from sysident.models.realisation import Realisation
from sysident.numerics.arrays import TINY, Array, Indices
from sysident.numerics.compiled import vector_kernel
from sysident.numerics.kalman import solve_riccati

# The steps of the random walks at the outputs and the inputs, against a sensor noise of one.
_OUTPUT_WALK, _INPUT_WALK, _STATE_WALK = 0.5, 0.5, 0.02
_PATIENCE = 6  # the dead time, in samples, that halves them


def _incremental(system: Realisation, measured: Indices) -> tuple[Array, Array]:
    """(A, B) from the state and the inputs' changes to the next state.

    The outputs are read before the controller moves, but after a ``measured`` input has.
    """
    order, ny = system.order, len(system.C)
    A = np.block([[system.A, np.zeros((order, ny))], [system.C, np.eye(ny)]])
    direct = np.vstack([system.B, system.D]) @ system.mixing
    B = A[:, :order] @ direct[:order]
    B[order:] += direct[order:]
    B[:, measured] = direct[:, measured]
    return A, B


def _powers(A: Array, ny: int, count: int) -> Array:
    """The outputs' rows of A⁰ to Aᶜᵒᵘⁿᵗ."""
    check_memory("the prediction", float(count) * ny * len(A), "shorten the horizon")
    rows = np.empty((count + 1, ny, len(A)))
    rows[0] = np.eye(ny, len(A), len(A) - ny)
    with np.errstate(over="ignore", invalid="ignore"):
        for j in range(count):
            rows[j + 1] = rows[j] @ A
    return rows


class Increments:
    """state⁺ = ``A`` state + ``B`` Δinputs, with dead times as states, over one horizon.

    ``free`` (H·ny, states) gives the outputs if the inputs hold, and ``response`` (H, ny, inputs)
    is the step response from lag 1.
    """

    def __init__(self, model: LinearModel, dt: float, measured: Indices, horizon: int) -> None:
        self.core, self._measured = model.sampled(dt).system.without_noise(), measured
        self.whole = self.core.absorbed()
        self.A, self.B = _incremental(self.whole, measured)
        powers = _powers(self.A, model.ny, horizon)
        if not np.abs(powers).max() < 1e150:
            raise ModelError(
                f"the model is so unstable that a prediction over {horizon} samples overflows; "
                "shorten the horizon"
            )
        self.free, self.response = powers[1:].reshape(-1, len(self.A)), powers[:-1] @ self.B

    def observer_gain(self, input_sizes: Array, output_sizes: Array, speed: float) -> Array:
        """The Kalman filter's gain (states, ny), for loads that walk at the inputs and outputs.

        Inputs in transit are known, so the filter's cost does not grow with the dead time.
        """
        order, ny = self.core.order, len(output_sizes)
        A, B = _incremental(self.core, self._measured)
        left, right = _observable_basis(A, output_sizes, max(len(self.response), order))
        A, loads, size = left @ A @ right, left @ B * input_sizes, len(left)
        # The longer the dead time, the larger its likely error, which a quick observer amplifies.
        felt = np.abs(self.response) * input_sizes > 0.02 * output_sizes[:, None]
        speed /= 1 + felt.argmax(axis=0).max() / _PATIENCE
        walks = np.repeat([_STATE_WALK, _OUTPUT_WALK], [size - ny, ny])
        noise = speed**2 * (_INPUT_WALK**2 * loads @ loads.T + np.diag(walks**2))
        P = solve_riccati(A, np.diag(1.0 * (np.arange(size) >= size - ny)), noise)
        if not np.isfinite(P).all():
            raise ModelError("no observer can follow this model; reduce its order")
        gain = right @ np.linalg.solve(P[-ny:, -ny:] + np.eye(ny), P[-ny:]).T / output_sizes
        return np.insert(gain, [order] * (self.whole.order - order), 0.0, axis=0)


def _observable_basis(A: Array, output_sizes: Array, count: int) -> tuple[Array, Array]:
    """(left, right) to and from the states that show in the outputs, scaled to show equally."""
    ny = len(output_sizes)
    order = len(A) - ny
    effects = _powers(A, ny, count)[1:, :, :order] / output_sizes[:, None]
    effects = effects[np.abs(effects).max(axis=(1, 2), initial=0.0) < 1e150].reshape(-1, order or 1)
    peaks = np.abs(effects).max(axis=0, initial=0.0)[:order]
    peaks[peaks == 0] = 1.0
    basis = np.zeros((0, 0))
    if order:
        effects = effects / peaks
        effects /= np.abs(effects).max(axis=1, keepdims=True) + TINY
        _, values, vectors = np.linalg.svd(effects, full_matrices=False)
        basis = vectors[values > 1e-10 * values[0]]
    rotation = np.zeros((len(basis) + ny, order + ny))
    rotation[:-ny, :order], rotation[-ny:, order:] = basis, np.eye(ny)
    scale = np.concatenate([peaks, 1 / output_sizes])
    return rotation * scale, rotation.T / scale[:, None]


@vector_kernel
def observe(A: Array, B: Array, gain: Array, before: Array, now: Array, state: Array) -> None:
    """Advance the state by one sample. ``before`` and ``now`` hold the inputs, then the outputs.

    A missing output teaches nothing. A state that is unknown, or has overflowed, starts again
    from a steady state at the measurement.
    """
    size, inputs = B.shape
    first, ahead, total = size - gain.shape[1], np.empty(size), 0.0
    for i in range(size):
        value = 0.0
        for k in range(size):
            value += A[i, k] * state[k]
        for k in range(inputs):
            change = now[k] - before[k]
            value += 0.0 if np.isnan(change) else B[i, k] * change
        ahead[i] = value
    for i in range(size):
        value = ahead[i]
        for k in range(size - first):
            news = now[inputs + k] - ahead[first + k]
            value += 0.0 if np.isnan(news) else gain[i, k] * news
        state[i] = 0.0 if abs(value) < TINY else value
        total += abs(value)
    if not total < 1e150:
        for i in range(size):
            state[i] = 0.0 if i < first else now[inputs + i - first]
