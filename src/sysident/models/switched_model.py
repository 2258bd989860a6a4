"""`SwitchedModel`: a plant that moves between a few linear modes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.record import Data
from sysident.errors import ArgumentError, DataError, LimitError, check_count, warn
from sysident.models.base import Drive, Initial, Labels, Model
from sysident.models.orders import Orders
from sysident.models.polynomial import Polynomial
from sysident.models.switched_form import (
    MOST_MODES,
    MOST_REGRESSORS,
    Layout,
    Mixture,
    filter_record,
    free_run,
    softmax,
)
from sysident.numerics.arrays import Array, Indices, broadcast, dense, signal_array
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.markov import long_run_shares, smooth_chain
from sysident.numerics.mode_filter import Dynamics, Record, look_ahead, new_belief, no_sums
from sysident.numerics.optimiser import ResidualTrial, minimise
from sysident.numerics.threads import single_threaded

_OPENING = 50  # samples from which an initial state is estimated


class SwitchedModel(Model, kind="SwitchedModel"):
    """In mode i, A_i(q) y = B_i(q) u + C_i(q) e, with one history that all modes share.

    ``modes`` are ARX or ARMAX `Polynomial`s, each about its own operating point.
    ``transitions[i, j]`` is the chance that mode j follows mode i.

    The estimator sets the rest, which act on the signals less ``centre``, over ``scale``.
    ``gate`` picks the mode from the regressors, in place of the transitions. ``rule`` holds laws
    and a gate that were tuned for simulation. ``mixture`` classifies for ``method="gmm"``.

    >>> slow, fast = Polynomial(A=[1, -0.5], B=[0, 1]), Polynomial(A=[1, 0.5], B=[0, 2])
    >>> model = SwitchedModel([slow, fast], transitions=[[0.9, 0.1], [0.1, 0.9]])
    >>> model.simulate([1, 1, 1, 1], modes=[0, 0, 0, 1]).ravel().tolist()
    [0.0, 1.0, 1.5, 1.25]
    """

    modes: tuple[Polynomial, ...]
    transitions: Array
    centre: Array
    scale: Array
    gate: Array | None
    rule: Array | None
    mixture: Mixture | None
    layout: Layout

    def __init__(
        self,
        modes: Sequence[Polynomial],
        transitions: ArrayLike,
        *,
        centre: ArrayLike | None = None,
        scale: ArrayLike = 1.0,
        gate: ArrayLike | None = None,
        rule: ArrayLike | None = None,
        mixture: Sequence[ArrayLike] | None = None,
        **labels: Unpack[Labels],
    ) -> None:
        layout = checked_layout(_common_orders(modes))
        first, count = modes[0], len(modes)
        inherited: Any = first.labels | {"report": None}
        super().__init__(first.nu, first.ny, first.dt, **(labels or inherited))
        transitions = broadcast("transitions", transitions, (count, count))
        if (transitions < 0).any() or np.abs(transitions.sum(axis=1) - 1).max() > 1e-6:
            raise ArgumentError("each row of transitions must hold chances that add up to 1")
        channels, size = (self.ny + self.nu,), len(layout.measured) - 1 + self.ny
        centre = np.concatenate([first.y0, first.u0]) if centre is None else centre
        if not ((scale := broadcast("scale", scale, channels)) > 0).all():
            raise ArgumentError(f"scale is {scale.tolist()}; pass numbers above 0")
        if mixture is not None:
            shapes = (count,), (count, size), (count, size, size)
            pairs = zip(mixture, shapes, strict=True)
            mixture = Mixture(*(broadcast("mixture", part, shape) for part, shape in pairs))
            if (mixture.weights <= 0).any() or np.linalg.eigvalsh(mixture.covariances).min() <= 0:
                raise ArgumentError("the mixture's weights and covariances must be positive")
        if rule is not None:
            rule = broadcast("rule", rule, (count, self.ny + 1, layout.width))
        self._set(modes=tuple(modes), transitions=transitions, layout=layout, mixture=mixture)
        self._set(centre=broadcast("centre", centre, channels), scale=scale, rule=rule)
        self._set(gate=None if gate is None else broadcast("gate", gate, (count, layout.width)))

    @cached_property
    def dynamics(self) -> Dynamics:
        """The modes as the filter takes them, for the scaled signals."""
        count, outputs = len(self.modes), self.scale[: self.ny]
        laws = np.array([self._law(mode) for mode in self.modes])
        noises = np.array([mode.noise_covariance for mode in self.modes])
        transitions, gate = dense(self.transitions), np.zeros((count, self.layout.width))
        if self.gate is not None:
            transitions, gate = np.full((count, count), 1 / count), dense(self.gate)
        noises /= np.outer(outputs, outputs)
        return Dynamics(laws, noises, transitions, gate, self.layout.shift)

    @property
    def mean_dwell(self) -> Array:
        """How long a stay in each mode lasts on average, in time units."""
        with np.errstate(divide="ignore"):
            return np.asarray(self.sample_time() / (1 - np.diag(self.transitions)))

    @property
    def bic_curve(self) -> dict[int, float]:
        """The information criterion of each number of modes that the estimator tried."""
        details = {} if self.report is None else self.report.details
        tried = zip(details.get("mode_counts", ()), details.get("criteria", ()), strict=True)
        return {int(count): float(value) for count, value in tried}

    @single_threaded
    def probabilities(self, data: Data) -> Array:
        """The chance (N, modes) of each mode at each sample, given the whole record."""
        drive = self._drive(data)
        signals = self.scaled(np.hstack([data.y, drive.u]))
        record = self.layout.record(signals)
        if np.isnan(record.known[-1] + np.fmax.reduce(record.y)).all():
            raise DataError(
                f"no sample has a measured output and the {self.layout.history} before it that "
                "the modes need; pass a longer record"
            )
        if self.mixture is not None:
            return softmax(self.mixture.scores(self.layout.joint(signals)))[0].T
        scores = filter_record(self.dynamics, record)[0]
        return smooth_chain(scores, self.dynamics.transitions, record.starts).chances.T

    def classify(self, data: Data) -> Indices:
        """The most probable mode (N,) of each sample, as an index into ``modes``.

        `sysident.recursive.ModeTracker` does this sample by sample, from the past alone.
        """
        return np.asarray(self.probabilities(data).argmax(axis=1))

    def switch_times(self, data: Data) -> Array:
        """The time of each sample whose mode differs from the one before."""
        return data.time[np.flatnonzero(np.diff(self.classify(data))) + 1]

    def dwell_times(self, data: Data) -> list[Array]:
        """For each mode, the lengths of its stays in time units, the first and the last too."""
        labels = self.classify(data)
        edges = np.flatnonzero(np.diff(labels, prepend=-1, append=-1))
        lengths = np.diff(edges) * data.dt
        return [lengths[labels[edges[:-1]] == mode] for mode in range(len(self.modes))]

    def simulate(
        self,
        u: Data | ArrayLike,
        *,
        modes: ArrayLike | None = None,
        initial: Initial = "rest",
        dt: float | None = None,
    ) -> Array:
        """The noise-free response (N, ny), in the given ``modes``: one for each sample, or for all.

        Without them the learned ``rule`` picks the modes. A model with no rule gives the mean
        response over the modes' random switching, and warns.
        """
        if modes is None:
            return super().simulate(u, initial=initial, dt=dt)
        size, labels = len(u if isinstance(u, Data) else signal_array("u", u)), np.asarray(modes)
        if labels.shape not in ((), (size,)) or not np.isin(labels, range(len(self.modes))).all():
            raise ArgumentError(
                f"modes must be one whole number from 0 to {len(self.modes) - 1}, or {size} of "
                f"them, one for each sample; it has shape {labels.shape}"
            )
        return _Scheduled(self, np.broadcast_to(labels, size).astype(np.int64)).simulate(
            u, initial=initial, dt=dt
        )

    def scaled(self, rows: Array) -> Array:
        """Samples (N, ny + nu) in the user's units as scaled signals (ny + nu, N)."""
        return dense(((rows - self.centre) / self.scale).T)

    def _respond(
        self, drive: Drive, steps: int | None, initial: str | Data | Array
    ) -> tuple[Array, Array]:
        blind = steps is None and self.rule is None and len(self.modes) > 1
        if blind and not isinstance(initial, Data):
            warn(
                "the signals do not decide this plant's mode, so the simulation is the mean over "
                "all modes; pass modes= to simulate, or validate by prediction with steps=1"
            )
        return self.respond_in(None, drive, steps, initial)

    def respond_in(
        self, labels: Indices | None, drive: Drive, steps: int | None, initial: str | Data | Array
    ) -> tuple[Array, Array]:
        """`_respond`, in given modes. A state is the samples [y, u] before the first, flattened."""
        history, channels = self.layout.history, self.ny + self.nu
        if isinstance(initial, Data):
            check_count("the length of the past record", len(initial), history)
            past = np.hstack([initial.y, initial.u])
        elif not isinstance(initial, str):
            if initial.size != history * channels:
                raise ArgumentError(
                    f"initial has shape {initial.shape}; pass the {history} samples before the "
                    f"first, each with its {channels} outputs and inputs"
                )
            past = initial.reshape(history, channels)
        elif initial != "estimate":
            past = np.tile(self._equilibrium(labels, drive.u[0], initial), (history, 1))
        elif steps is None:
            past = self._estimated_past(labels, drive)
        else:
            past = np.full((history, channels), np.nan)
        return self._after(past, labels, drive, steps), past[len(past) - history :].ravel()

    def _after(self, past: Array, labels: Indices | None, drive: Drive, steps: int | None) -> Array:
        hidden = steps is None or drive.y is None
        y = np.full((len(drive.u), self.ny), np.nan) if hidden else np.asarray(drive.y)
        record = self.layout.record(self.scaled(np.vstack([past, np.hstack([y, drive.u])])))
        if labels is not None:
            rows = np.pad(self.dynamics.laws, ((0, 0), (0, 1), (0, 0)))
            response = free_run(rows, self.layout, record, np.pad(labels, (len(past), 0), "edge"))
        elif steps is None and self.rule is not None:
            response = free_run(self.rule, self.layout, record)
        else:
            response = self._predictions(record, steps or 1)
            response[np.isnan(response) & ~np.isnan(record.known[-1])] = np.inf  # after overflow
        return response[:, len(past) :].T * self.scale[: self.ny] + self.centre[: self.ny]

    def _predictions(self, record: Record, steps: int) -> Array:
        if steps == 1:
            return filter_record(self.dynamics, record)[1]
        out = np.full(record.y.shape, np.nan)
        belief = new_belief(long_run_shares(self.dynamics.transitions), self.layout.states)
        look_ahead(self.dynamics, record, min(steps, len(record.starts)), belief, no_sums(), out)
        return out

    def _equilibrium(self, labels: Indices | None, u: Array, initial: str) -> Array:
        """The first mode's operating point, or its steady state under ``u``."""
        mode = self.modes[0 if labels is None else labels[0]]
        if initial == "rest":
            return np.concatenate([mode.y0, mode.u0])
        A, B = mode.coefficients.A.sum(axis=2), mode.coefficients.B.sum(axis=2)
        return np.concatenate([mode.y0 + solve_least_squares(A, B @ (u - mode.u0))[0], u])

    def _estimated_past(self, labels: Indices | None, drive: Drive) -> Array:
        """The samples before the first from which the opening is simulated best."""
        y, u = np.asarray(drive.y)[:_OPENING], drive.u[:_OPENING]
        seen, opening = ~np.isnan(y), drive._replace(u=u)
        level = y[seen.argmax(axis=0), np.arange(self.ny)]
        level = np.where(np.isnan(level), self.centre[: self.ny], level)
        held = np.tile(np.concatenate([level, u[0]]), (self.layout.history, 1))
        labels = None if labels is None else labels[:_OPENING]

        def residuals(shift: Array) -> Array:
            past = held + shift.reshape(held.shape) * self.scale
            errors = (self._after(past, labels, opening, None) - y) / self.scale[: self.ny]
            return np.concatenate([errors[seen], 1e-3 * np.linalg.norm(errors[seen]) * shift])

        if not held.size or not seen.any():
            return held
        best = minimise(ResidualTrial(np.zeros(held.size), residuals), iterations=15).trial
        return np.asarray(held + best.theta.reshape(held.shape) * self.scale)

    def _law(self, mode: Polynomial) -> Array:
        ny, orders = self.ny, self.layout.orders
        A, B, C, D, F = (
            np.pad(part, [(0, 0)] * (part.ndim - 1) + [(0, self.layout.history + 1)])
            for part in mode.coefficients
        )
        level = np.concatenate([mode.y0, mode.u0]) - self.centre
        constant = A.sum(axis=2) @ level[:ny] - B.sum(axis=2) @ level[ny:] + mode.drift
        ratios = self.scale[:, None] / self.scale[:ny, None, None]
        scaled = type(mode.coefficients)(A * ratios[:, :ny], B * ratios[:, ny:], C, D, F)
        return self.layout.law(orders.gather(scaled), constant / self.scale[:ny])

    def to_dict(self) -> dict[str, Any]:
        names = ("modes", "transitions", "centre", "scale", "gate", "rule", "mixture")
        return {name: getattr(self, name) for name in names} | self.labels

    def __str__(self) -> str:
        from sysident.models.switched_text import describe

        return describe(self)

    __repr__ = __str__


class _Scheduled(Model):
    """A switched model with its modes fixed, so that `Model` checks and splits the inputs."""

    model: SwitchedModel
    schedule: Indices

    def __init__(self, model: SwitchedModel, schedule: Indices) -> None:
        super().__init__(model.nu, model.ny, model.dt, **model.labels)
        self._set(model=model, schedule=schedule)

    def _run(self, drive: Drive, steps: int | None, initial: Initial) -> tuple[Array, Array]:
        # As one more input, the schedule is cut at the same gaps as the others.
        joined = drive._replace(u=np.column_stack([drive.u, self.schedule]))
        return super()._run(joined, steps, initial)

    def _respond(
        self, drive: Drive, steps: int | None, initial: str | Data | Array
    ) -> tuple[Array, Array]:
        labels, own = drive.u[:, -1].astype(np.int64), drive._replace(u=drive.u[:, :-1])
        return self.model.respond_in(labels, own, steps, initial)


def checked_layout(orders: Orders) -> Layout:
    """The layout for these orders, if it is within the limit."""
    count = len(orders.na) * int(orders.na.max() + orders.nc.max())
    count += int(orders.masks()[1].any(axis=0).sum())
    if count > MOST_REGRESSORS:
        raise LimitError(
            f"the orders give {count:,} regressors, past the limit of {MOST_REGRESSORS} for a "
            "switched model; lower na, nb or nc"
        )
    return Layout(orders)


def _common_orders(modes: Sequence[Polynomial]) -> Orders:
    """Orders that hold every mode."""
    if not isinstance(modes, Sequence) or not all(isinstance(m, Polynomial) for m in modes):
        raise ArgumentError("modes must be a list of Polynomial models")
    check_count("the number of modes", len(modes), 1, MOST_MODES)
    for number, mode in enumerate(modes):
        if (mode.nu, mode.ny, mode.dt) != (modes[0].nu, modes[0].ny, modes[0].dt):
            raise ArgumentError(f"mode {number} differs from mode 0 in its channels or its dt")
        if mode.orders.nd.any() or mode.orders.nf.any() or mode.delay.any():
            raise ArgumentError(f"mode {number} has D, F or a delay; a mode is ARX or ARMAX")
    na, nb, nc, nd, nf, nk = (
        np.array(part) for part in zip(*(m.orders for m in modes), strict=True)
    )
    first, stop = nk.min(axis=0), (nk + nb).max(axis=0)
    return Orders(na.max(axis=0), stop - first, nc.max(axis=0), nd[0], nf[0], first)
