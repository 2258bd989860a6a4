"""The linear part of a model-reference controller, sampled exactly into one matrix."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_continuous_lyapunov

from sysident.errors import ArgumentError
from sysident.models.linear import LinearModel
from sysident.models.sampling import hold_integrals
from sysident.numerics.arrays import Array

# The signals that drive the filters: the set point, the input, the output, and then any state.
R, U, Y, X = range(4)


class Filters(NamedTuple):
    """``step`` takes [z; last signals; present signals] to [next z; y_m; e; ω; ζ].

    z is the state of the reference model and all filters, e the error that drives adaptation, ω
    the control law's regressor and ζ the adaptation's. ``rest`` takes the signals to the z of a
    loop that has settled at them.
    """

    step: Array
    rest: Array


class _Network:
    """dz/dt = ``rates`` [z; signals], grown one filter at a time. A signal is a row like them."""

    def __init__(self, states: int, signals: int) -> None:
        self.rates, self.used = np.zeros((states, states + signals)), 0
        self.signals = np.eye(states + signals)[states:]

    def add(self, A: Array, b: Array, drive: Array) -> Array:
        """The states of dx/dt = A x + b ``drive``."""
        span = slice(self.used, self.used + len(A))
        self.rates[span, span], self.used = A, span.stop
        self.rates[span] += np.outer(b, drive)
        return np.eye(self.rates.shape[1])[span]


def polynomials(model: LinearModel) -> tuple[Array, Array]:
    """The numerator and the monic denominator, without leading terms that are only rounding."""
    num, den = model.to_transfer_function().path(0, 0)
    speed = np.abs(np.roots(den)).max(initial=0.0) or 1.0
    sizes = np.abs(num) * speed ** np.arange(len(num))[::-1]
    return num[np.argmax(sizes > 1e-8 * sizes.max()) :] / den[0], den / den[0]


def relative_degree_of(model: LinearModel) -> int:
    """The number of poles less the number of zeros."""
    num, den = polynomials(model)
    return len(den) - len(num)


def check_positive_real(model: LinearModel) -> None:
    """Refuse a reference model for which the Lyapunov rule on the output has no proof."""
    speeds = np.abs(np.concatenate([model.poles(), model.zeros()])) + 1e-300
    w = np.geomspace(speeds.min() / 100, speeds.max() * 100, 500)
    if (model.frequency_response(w).real <= 0).any():
        raise ArgumentError(
            "the Lyapunov rule on the output needs a reference model whose phase stays within "
            "±90°, such as a/(s + a); use that, structure='state' or rule='mit'"
        )


def build_filters(model: LinearModel, dt: float, structure: str, order: int, mit: bool) -> Filters:
    """The filters for a continuous reference model and a plant with ``order`` poles."""
    system = model.to_state_space()
    A, b, c, size = system.A, system.B[:, 0], system.C[0], system.order
    taps = order - 1 if structure == "output" else 0
    count = {"feedforward": 1, "state": 1 + size, "output": 2 * order}[structure]
    net = _Network(size * (1 + count * mit) + 2 * taps, X + size * (structure == "state"))
    signals = net.signals
    followed = net.add(A, b, signals[R])
    error, feedback = signals[Y] - c @ followed, list(signals[X:])
    if structure == "output":
        lag = _lag_filter(model, taps)
        feedback = [signals[Y], *net.add(*lag, signals[Y]), *net.add(*lag, signals[U])]
    elif structure == "state" and not mit:
        error = b @ solve_continuous_lyapunov(A.T, -np.eye(size)) @ (signals[X:] - followed)
    regressor = [signals[R], *(-signal for signal in feedback)]
    slopes = [c @ net.add(A, b, signal) for signal in regressor] if mit else regressor
    outputs = np.array([c @ followed, error, *regressor, *slopes])
    states = net.used
    rest: Array = np.asarray(np.linalg.solve(-net.rates[:, :states], net.rates[:, states:]))
    if structure == "state":
        rest[:size] = np.eye(len(signals))[X:]
    return Filters(_sampled(net.rates, outputs, dt), rest)


def _lag_filter(model: LinearModel, degree: int) -> tuple[Array, Array]:
    """States (s/w)ᵏ/Λ(s), where Λ(0) = 1 holds the model's zeros, and else roots at its speed w."""
    speed, zeros = float(np.abs(model.poles()).max()), np.roots(polynomials(model)[0])
    if len(zeros) > degree or (zeros.real >= 0).any():
        raise ArgumentError(
            f"the reference model has the zeros {zeros.round(4).tolist()}; they must be stable, "
            f"and fewer than the plant's order, which is {degree + 1}"
        )
    roots = np.concatenate([zeros / speed, -np.ones(degree - len(zeros))])
    lag, last = np.atleast_1d(np.poly(roots)).real, np.eye(degree)[-1:].ravel()
    return speed * (np.eye(degree, k=1) - np.outer(last, lag[:0:-1])), speed * lag[-1] * last


def _sampled(rates: Array, outputs: Array, dt: float) -> Array:
    """The set point and input are held between samples; measurements move in a straight line."""
    states = len(rates)
    carry, held, ramp = hold_integrals(rates[:, :states], dt)
    drive = rates[:, states:]
    present = ramp @ drive / dt * (np.arange(drive.shape[1]) >= Y)
    advance = np.hstack([carry, held @ drive - present, present])
    seen = outputs[:, :states] @ advance
    seen[:, -drive.shape[1] :] += outputs[:, states:]
    return np.vstack([advance, seen])
