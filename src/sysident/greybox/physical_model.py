"""`PhysicalModel`: equations with values for their parameters."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from sysident.data.record import Data, Hold
from sysident.errors import ArgumentError, ModelError, check_option, check_positive
from sysident.greybox.description import check_known, number, table
from sysident.greybox.dynamics import Stretch, parameter_function
from sysident.greybox.equations import Equations, check_equations
from sysident.greybox.problem import sample_times
from sysident.greybox.response import LinearResponse, Response
from sysident.models.base import Drive, Labels, Model
from sysident.models.statespace import StateSpace
from sysident.models.text import estimate_text
from sysident.numerics.arrays import Array, broadcast, signal_array

_LINEAR_METHODS = (
    "poles", "zeros", "is_stable", "dc_gain", "impulse_response", "step_response",
    "frequency_response", "to_continuous", "to_discrete", "to_transfer_function", "reduce",
    "to_control", "to_scipy",
)  # fmt: skip


class PhysicalModel(Model, kind="greybox.PhysicalModel"):
    """A continuous model from `Equations` and a value for each parameter; `fit` returns one.

    ``initial`` is the state "at rest": for a fitted model, where the first experiment began.
    ``process_noise`` holds the intensity of white noise on each state's rate, and
    ``measurement_noise`` each output's standard deviation. ``hold`` says how inputs given as an
    array move between samples.

    >>> tank = Equations({"h": "u - k*sqrt(h)"}, ["h"], ["u"], initial="zero")
    >>> model = PhysicalModel(tank, {"k": 0.5})
    >>> model.simulate([1, 1], initial="steady", dt=1.0)[:, 0].round(6).tolist()
    [4.0, 4.0]
    """

    equations: Equations
    initial: Array
    process_noise: Array
    measurement_noise: Array
    hold: Hold
    _theta: Array

    def __init__(
        self,
        equations: Equations,
        parameters: Mapping[str, float],
        *,
        initial: ArrayLike | None = None,
        process_noise: ArrayLike = 0.0,
        measurement_noise: ArrayLike = 1.0,
        hold: Hold = "zero",
        **labels: Unpack[Labels],
    ) -> None:
        check_equations(equations, "PhysicalModel(equations, parameters)")
        check_option("hold", hold, ("zero", "first"))
        given = table("parameters", parameters)
        order, ny = len(equations.states), len(equations.outputs)
        check_known("parameters", given, equations.parameters, "a parameter")
        theta = np.array([number(f"parameters[{k!r}]", given.get(k)) for k in equations.parameters])
        defaults: Labels = {"inputs": equations.inputs, "outputs": list(equations.outputs)}
        super().__init__(len(equations.inputs), ny, None, **(defaults | labels))
        known = parameter_function(equations.system, "start", theta)[0]
        self._set(
            equations=equations,
            _theta=theta,
            hold=hold,
            initial=broadcast("initial", known if initial is None else initial, (order,)),
            process_noise=broadcast("process_noise", process_noise, (order,)),
            measurement_noise=broadcast("measurement_noise", measurement_noise, (ny,)),
        )
        if (self.process_noise < 0).any() or (self.measurement_noise <= 0).any():
            raise ArgumentError(
                "process_noise cannot be negative; measurement_noise must be positive"
            )

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each parameter."""
        return dict(zip(self.equations.parameters, self._theta.tolist(), strict=True))

    def _detail(self, name: str, default: Any) -> Any:
        return default if self.report is None else self.report.details.get(name, default)

    @property
    def standard_errors(self) -> dict[str, float]:
        """Each parameter's standard error; infinite if the data cannot determine it."""
        errors = None if self.report is None else self.report.standard_errors
        errors = np.nan * self._theta if errors is None else errors
        lost = self._detail("unidentifiable", ())
        pairs = zip(self.equations.parameters, errors.tolist(), strict=True)
        return {name: np.inf if name in lost else error for name, error in pairs}

    def intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Each parameter's confidence interval, to first order."""
        if check_positive("level", level) >= 1:
            raise ArgumentError(f"level is {level}; pass a probability such as 0.95")
        width, errors = float(ndtri((1 + level) / 2)), self.standard_errors
        return {
            k: (v - width * errors[k], v + width * errors[k]) for k, v in self.parameters.items()
        }

    @property
    def combinations(self) -> dict[str, float]:
        """The values of the identifiable combinations of unidentifiable parameters."""
        return {text: pair[0] for text, pair in self._detail("combinations", {}).items()}

    @property
    def rivals(self) -> list[dict[str, float]]:
        """Other parameters that the search found to fit equally well."""
        return [dict(rival) for rival in self._detail("rivals", [])]

    @property
    def parameter_vector(self) -> Array:
        """The parameters, in the order of ``equations.parameters``."""
        return self._theta

    def with_parameter_vector(self, vector: Array) -> Self:
        return self.replace(parameters=dict(zip(self.equations.parameters, vector, strict=True)))

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed. ``parameters`` need name only those that change."""
        if "parameters" in changes and "equations" not in changes:
            changes["parameters"] = self.parameters | table("parameters", changes["parameters"])
            if "initial" not in changes:
                known = PhysicalModel(self.equations, changes["parameters"]).initial
                given = [name in self.equations.initial for name in self.equations.states]
                changes["initial"] = np.where(given, known, self.initial)
        return super().replace(**changes)

    def simulate(
        self, u: Data | ArrayLike, *, initial: Any = "rest", dt: float | None = None
    ) -> Array:
        """As `Model.simulate`. ``initial`` may also be a dict of states."""
        if isinstance(initial, Mapping):
            check_known("initial", initial, self.equations.states, "a state")
            initial = [
                initial.get(k, x) for k, x in zip(self.equations.states, self.initial, strict=True)
            ]
        if self.hold == "first" and not isinstance(u, Data):
            inputs = signal_array("u", u)
            labels = {"hold": self.hold, "time_unit": self.time_unit, "inputs": self.inputs}
            u = Data(np.zeros(len(inputs)), inputs, self.sample_time(dt), **labels)  # type: ignore[arg-type]
        return super().simulate(u, initial=initial, dt=dt)

    def trajectory(
        self, times: ArrayLike, u: ArrayLike | None = None, *, initial: ArrayLike | None = None
    ) -> dict[str, Array]:
        """Every state and output by name, at any increasing times, with a row of ``u`` for each."""
        clock = sample_times(times, np.size(times))
        inputs = np.zeros((len(clock), 0)) if u is None else signal_array("u", u)
        if inputs.shape != (len(clock), self.nu) or np.isnan(inputs).any():
            raise ArgumentError(
                f"u has shape {inputs.shape}; pass {(len(clock), self.nu)}, with no NaN"
            )
        state = self._checked(self.initial if initial is None else initial)
        stretch = Stretch(
            clock, inputs, inputs, self.hold == "first", np.ones(len(state), dtype=bool)
        )
        y, states = Response(self.equations, self._theta).simulate(state, stretch)
        names = [*self.equations.states, *self.equations.outputs]
        return dict(zip(names, np.hstack([states, y]).T, strict=True))

    def _checked(self, state: ArrayLike) -> Array:
        return broadcast(f"the state {list(self.equations.states)}", state, self.initial.shape)

    def _response(self, drive: Drive) -> tuple[Response, Stretch]:
        ramped, samples = drive.hold == "first", len(drive.u)
        y = np.full((samples, self.ny), np.nan) if drive.y is None else drive.y
        free = np.ones(len(self.initial), dtype=bool)
        stretch = Stretch(drive.dt * np.arange(samples, dtype=float), drive.u, y, ramped, free)
        if not self.equations.is_linear:
            return Response(self.equations, self._theta), stretch
        noise = np.append(self.process_noise, self.measurement_noise)
        return LinearResponse(self.equations, self._theta, noise, drive.dt, ramped), stretch

    def _respond(
        self, drive: Drive, steps: int | None, initial: str | Data | Array
    ) -> tuple[Array, Array]:
        (response, stretch), state = self._response(drive), self.initial.copy()
        if isinstance(initial, Data):
            # One more sample, with no measurement, carries the state to the present.
            u = np.vstack([initial.u, drive.u[:1]])
            y = np.vstack([initial.y, np.nan * initial.y[:1]])
            earlier, past = self._response(Drive(u, y, drive.dt, initial.hold))
            state = earlier.predict(earlier.estimate(state, past, True), past, 1)[1][-1]
        elif not isinstance(initial, str):
            state = self._checked(initial)
        elif initial == "estimate":
            state = response.estimate(state, stretch, steps is not None)
        elif initial == "steady":
            state = response.steady(state, drive.u[0], 1000 * drive.dt)
        if steps is None:
            return response.simulate(state, stretch)[0], state
        return response.predict(state, stretch, steps)[0], state

    def linearise(self, u: ArrayLike | None = None, state: ArrayLike | None = None) -> StateSpace:
        """The continuous `StateSpace` about an input and a state, with the same states.

        The input defaults to the middle of the fitted range, and the state to its equilibrium.
        """
        if u is None and self.report is None and self.nu:
            raise ArgumentError(
                "this model has no fitted range; pass the input u to linearise about"
            )
        if u is None:
            u = self.report.u_range.mean(axis=0) if self.nu else []
        level, order = broadcast("u", u, (self.nu,)), len(self.initial)
        response = Response(self.equations, self._theta)
        if state is None:
            span = 1.0 if self.report is None else self.report.dt * self.report.samples
            try:
                state = response.steady(self.initial.copy(), level, span)
            except ModelError:
                if not self.equations.is_linear:
                    raise
                state = self.initial  # linear equations have the same slopes everywhere
        state = self._checked(state)
        values, M = response.tangent(state, level)
        if not np.isfinite(M.sum() + values.sum()):
            raise ModelError(f"the equations have no finite slope at the state {state}")
        sizes = np.abs(M[:order]) @ np.abs(np.append(state, level))
        drift = np.where(np.abs(values[:order]) <= 1e-10 * sizes, 0.0, values[:order])
        labels: dict[str, Any] = self.labels | {
            "report": self.report and self.report.replace(covariance=None)
        }
        blocks = M[:order, :order], M[:order, order:], M[order:, :order], M[order:, order:]
        return StateSpace(*blocks, None, drift=drift, u0=level, y0=values[order:], **labels)

    def to_state_space(self) -> StateSpace:
        """Linear equations as a continuous `StateSpace`, with the same states."""
        if not self.equations.is_linear:
            raise ModelError("these equations are not linear; use model.linearise(u)")
        return self.linearise(0.0, 0.0)

    def __getattr__(self, name: str) -> Any:
        """Linear equations have a linear model's methods too, through `to_state_space`."""
        if name not in _LINEAR_METHODS or not self.equations.is_linear:
            hint = "; use model.linearise(u) first" * (name in _LINEAR_METHODS)
            raise AttributeError(f"this PhysicalModel has no attribute {name!r}{hint}")
        return getattr(self.to_state_space(), name)

    def to_dict(self) -> dict[str, Any]:
        names = ("equations", "parameters", "initial", "process_noise", "measurement_noise", "hold")
        return {name: getattr(self, name) for name in names} | self.labels

    def __str__(self) -> str:
        signals = ", ".join(self.inputs) + " -> " * bool(self.nu) + ", ".join(self.outputs)
        lines, errors = self.equations.lines(), self.standard_errors
        for name, value in self.parameters.items():
            remark = " (not identifiable)" if errors[name] == np.inf else ""
            lines.append(f"{name} = {estimate_text(value, errors[name])}{remark}")
        lines += [f"{k} = {estimate_text(*v)}" for k, v in self._detail("combinations", {}).items()]
        for name, value in zip(self.equations.states, self.initial, strict=True):
            lines += [f"{name}(0) = {value:.4g}"] * (name not in self.equations.initial)
        if (report := self.report) is not None:
            lines.append(
                f"fitted by {report.method} on {report.samples} samples: loss {report.loss:.4g}, "
                f"BIC {report.bic:.1f}"
            )
            lines += [f"warning: {message}" for message in report.warnings]
        title = f"Physical model, {signals}, continuous, time in {self.time_unit}"
        return "\n  ".join([title, *lines])

    __repr__ = __str__
