"""A continuous-time transfer function, learned through state-variable filters.

Every signal passes through F = 1/(s/ω + 1)ⁿ, whose states are the filtered signal's derivatives.
They obey the plant's differential equation, which is linear in its coefficients.
"""

import math
from typing import ClassVar, Literal, NamedTuple, Unpack

import numpy as np
from scipy.special import gammainccinv

from sysident.errors import ArgumentError, LimitError, check_count, check_option, check_positive
from sysident.models import transfer_function
from sysident.models.orders import LONGEST_LAG
from sysident.models.sampling import hold_integrals
from sysident.numerics.arrays import Array
from sysident.numerics.rls import THETA, UPDATES
from sysident.numerics.steps import step_kernel
from sysident.recursive.bank import (
    CENTRE,
    LATEST,
    SIZE,
    SOUND,
    VALUE,
    Bank,
    deviation,
    has_grown,
    learn_output,
    resize,
    shift,
)
from sysident.recursive.linear import LinearEstimator
from sysident.recursive.settings import Settings

_MOST_POLES = 8
_TRANSIENT = 1e-4  # the share of the filters' unknown start that may remain when learning begins
_BRIDGED = 2  # missing outputs in a row that the filter bridges by a straight line
_LEASHES = {"iv": 0.01, "ls": math.inf}
WAIT, OWED = range(2)


class Filters(NamedTuple):
    """One filter for each output and input."""

    step: Array  # (n, n + 2): the next state from the state, the signal and its rise
    highest: Array  # (n,): the n-th derivative is the signal less this times the state
    powers: Array  # (n,): ω^(k - n), which turns the states into regressors
    states: Array  # (channels, n)
    timers: Array  # (2, channels): samples until a filter has settled, and steps not yet taken
    clean: Array  # (ny, n): the outputs' states as the model would have them, free of noise
    work: Array  # (n,)
    settling: float
    interval: float  # ω dt
    leash: float  # how hard ``clean`` is pulled to the measured states, in units of ω


@step_kernel
def _advance(filters: Filters, channel: int, value: float, rise: float) -> None:
    state, n = filters.states[channel], len(filters.step)
    before = filters.work
    for k in range(n):
        before[k] = state[k]
    for j in range(n):
        state[j] = filters.step[j, n] * value + filters.step[j, n + 1] * rise
        for k in range(n):
            state[j] += filters.step[j, k] * before[k]
    filters.timers[WAIT, channel] = max(filters.timers[WAIT, channel] - 1.0, 0.0)


@step_kernel
def _filter_output(bank: Bank, filters: Filters, i: int, level: float) -> None:
    """Outputs are taken to move in a straight line between samples."""
    filters.timers[OWED, i] += 1.0
    if math.isnan(level):
        return
    last, steps = bank.book[LATEST, i], filters.timers[OWED, i]
    if math.isnan(last) or steps > _BRIDGED + 1:
        for k in range(len(filters.step)):
            filters.states[i, k] = 0.0 if k else level
        filters.timers[WAIT, i] = filters.settling
    else:
        for k in range(int(steps)):
            _advance(filters, i, last + (level - last) * k / steps, (level - last) / steps)
    bank.book[LATEST, i], filters.timers[OWED, i] = level, 0.0


@step_kernel
def _observe(bank: Bank, filters: Filters, y: Array, errors: Array) -> None:
    count, n = filters.states.shape
    shift(bank.past)
    for channel in range(count):
        if channel < len(y):
            _filter_output(bank, filters, channel, deviation(bank, channel, y[channel]))
        elif math.isnan(bank.book[LATEST, channel]):
            filters.timers[WAIT, channel] = filters.settling
        else:
            _advance(filters, channel, bank.book[LATEST, channel], 0.0)
        sound = filters.timers[WAIT, channel] + filters.timers[OWED, channel] == 0
        for k in range(n):
            place, sign = count + channel * n + k, -1.0 if channel < len(y) else 1.0
            value = sign * filters.powers[k] * filters.states[channel, k]
            bank.past[VALUE, place, 0], bank.past[SOUND, place, 0] = value, sound
            if sound and has_grown(bank.book, place, value):
                resize(bank, place, value)
    for i in range(len(y)):
        errors[i] = _learn(bank, filters, i)


@step_kernel
def _learn(bank: Bank, filters: Filters, i: int) -> float:
    """The symmetric instrumental-variable step: θ += P ζ (target - φ'θ), with P built from ζ."""
    phi, theta, level = bank.phi[i], bank.states[i, THETA], bank.book[LATEST, i]
    measured, clean, n = filters.states[i], filters.clean[i], len(filters.highest)
    if has_grown(bank.book, i, level):
        resize(bank, i, level)
    sound = True
    for j in range(len(phi)):
        phi[j] = bank.past[VALUE, bank.taps[i, j, 0], bank.taps[i, j, 1]]
        sound = sound and bank.past[SOUND, bank.taps[i, j, 0], bank.taps[i, j, 1]] > 0
    # The model's response leans on the measurement at first, and whenever it runs away.
    age = 1.0 + filters.interval * bank.dials[i, UPDATES]
    pull = min(1.0, filters.interval * (filters.leash + 100.0 / age**1.5)) if sound else 0.0
    if filters.timers[WAIT, i] or not abs(clean[0] - measured[0]) < bank.book[SIZE, i]:
        pull = 1.0
    target = level
    for k in range(n):
        clean[k] = measured[k] if pull == 1.0 else clean[k] + pull * (measured[k] - clean[k])
        target -= filters.highest[k] * measured[k]
        target += filters.powers[k] * (measured[k] - clean[k]) * theta[n - 1 - k]
        phi[n - 1 - k] = -filters.powers[k] * clean[k]
    error, rate = learn_output(bank, i, phi, target, 1.0) if sound else math.nan, 0.0
    for j in range(len(phi)):
        rate += phi[j] * theta[j]
    for k in range(n - 1, -1, -1):  # an instrument need not be exact, so Euler's step will do
        rate = clean[k] = clean[k] + filters.interval * rate
    return error


@step_kernel
def _apply(bank: Bank, ny: int, u: Array) -> None:
    for j in range(len(u)):
        bank.book[LATEST, ny + j] = deviation(bank, ny + j, u[j])


class TransferFunction(LinearEstimator, kind="recursive.TransferFunction"):
    """(sⁿ + a1 sⁿ⁻¹ + ... + an) y = (b0 sᵐ + ... + bm) u(t - ``delay``) + constant.

    n is ``poles`` and m is ``zeros``. Each output has its own denominator, and inputs are held
    between samples. ``cutoff``, in radians per time unit, is best near the plant's bandwidth; it
    is 0.2/dt by default. `theta` holds every output's a, and then every path's b.

    Noise on y biases least squares (``method="ls"``). The default, "iv", takes the model's own
    response as an instrument, as in Young's recursive instrumental variables.

    >>> import sysident as si
    >>> u = np.repeat(np.random.default_rng(0).choice([-1.0, 1.0], 50), 20)
    >>> y = si.TransferFunction([2], [1, 3, 2]).simulate(u, dt=0.05)
    >>> online = TransferFunction(poles=2, dt=0.05)
    >>> _ = online.run(y, u)
    >>> online.model.num.round(1).tolist(), online.model.den.round(1).tolist()
    ([2.0], [1.0, 3.0, 2.0])
    """

    _MEMORY: ClassVar[tuple[str, ...]] = (
        *LinearEstimator._MEMORY,
        "_filtered",
        "_timers",
        "_clean",
    )

    def __init__(
        self,
        poles: int,
        zeros: int = 0,
        *,
        cutoff: float | None = None,
        delay: float = 0.0,
        method: Literal["iv", "ls"] = "iv",
        **settings: Unpack[Settings],
    ) -> None:
        check_option("method", method, _LEASHES)
        self.poles = check_count("poles", poles, 1, _MOST_POLES)
        self.zeros = check_count("zeros", zeros)
        if zeros >= poles:
            raise ArgumentError(f"zeros is {zeros}; pass fewer than poles, which is {poles}")
        self.delay = check_positive("delay", delay, or_zero=True)
        self._cutoff = None if cutoff is None else check_positive("cutoff", cutoff)
        structure = {"poles": poles, "zeros": zeros, "cutoff": cutoff, "delay": delay}
        super().__init__(structure | {"method": method}, settings)

    def _allocate(self) -> None:
        n, ny, count = self.poles, self.ny, self.ny + self.nu
        if not self.nu:
            raise ArgumentError("a TransferFunction needs an input; pass u, or use ARX with nb=0")
        self.cutoff = self._cutoff or 0.2 / self.dt
        if abs(math.log10(self.cutoff)) * n > 100:
            raise LimitError(f"the cutoff is {self.cutoff:g}, too far from 1; change the time unit")
        lag = check_count("the delay in samples", round(self.delay / self.dt), 0, LONGEST_LAG)
        derivatives = count + np.arange(count * n).reshape(count, n)[:, ::-1]
        a, b = derivatives[:ny].ravel(), np.tile(derivatives[ny:, n - 1 - self.zeros :].ravel(), ny)
        owners = np.concatenate([np.arange(ny).repeat(len(part) // ny) for part in (a, b)])
        taps = np.column_stack([np.concatenate([a, b]), np.repeat([0, lag], [len(a), len(b)])])
        self._build(owners, taps, count * (n + 1))
        highest = np.array([math.comb(n, k) for k in range(n)], dtype=float)
        A = np.eye(n, k=1) - np.outer(np.eye(n)[-1], highest)
        interval = self.cutoff * self.dt
        carry, held, ramp = hold_integrals(A, interval)
        step = np.column_stack([carry, held[:, -1], ramp[:, -1] / interval])
        self._filtered, self._timers = np.zeros((count, n)), np.zeros((2, count))
        settling = float(np.ceil(gammainccinv(n, _TRANSIENT) / interval))
        powers = self.cutoff ** np.arange(-n, 0.0)
        self._clean, leash = np.zeros((ny, n)), _LEASHES[self._structure["method"]]
        memory = self._filtered, self._timers, self._clean, np.zeros(n)
        self._filters = Filters(step, highest, powers, *memory, settling, interval, leash)
        self._restart()

    def _check_times(self) -> None:
        """The sample time may come with the first data, so this waits for them."""
        if self.cutoff * self.dt > 2:
            raise ArgumentError(
                f"cutoff is {self.cutoff:g}, too fast for dt = {self.dt:g}; pass the true dt, and "
                "a cutoff below 2/dt"
            )
        if abs(math.remainder(self.delay / self.dt, 1.0)) > 1e-6:
            raise ArgumentError(f"delay is {self.delay:g}; pass a multiple of dt = {self.dt:g}")

    def _observe(self) -> None:
        if not self.samples:
            self._check_times()
        _observe(self.bank, self._filters, self._y, self._error)

    def _apply(self) -> None:
        _apply(self.bank, self.ny, self._u)

    def _restart(self) -> None:
        self._past[:, :-2], self._book[LATEST] = 0.0, np.nan

    @property
    def model(self) -> transfer_function.TransferFunction:
        """The present estimate, with its operating point at the first input."""
        self._check_finite()
        ny, n = self.ny, self.poles
        a, b = np.split(self.theta, [ny * n])
        den = np.column_stack([np.ones(ny), a.reshape(ny, n)])
        y0, u0 = np.split(self._book[CENTRE, : ny + self.nu], [ny])
        drift = self._states[:, THETA, -1] * self.cutoff**n
        rests = np.abs(den[:, -1]) > 1e-6 * self.cutoff**n
        y0 = y0 + np.divide(drift, den[:, -1], out=np.zeros(ny), where=rests)
        model = transfer_function.TransferFunction(
            b.reshape(ny, self.nu, self.zeros + 1),
            den[:, None],
            drift=drift * ~rests,
            delay=self.delay,
            u0=u0,
            y0=y0,
            **self._model_settings(None),
        )
        return self._finished(model)
