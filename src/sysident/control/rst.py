"""`design_rst`: pole-placement, minimum-variance and linear-quadratic polynomial laws."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.rst_kernels import (
    AUTOMATIC,
    UNCONTROLLABLE,
    UNSTABLE_ZERO,
    Goal,
    solve_design,
)
from sysident.errors import (
    ArgumentError,
    ModelError,
    check_count,
    check_flag,
    check_option,
    check_positive,
)
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array
from sysident.numerics.filters import is_inside
from sysident.saveable import Saveable

MOST_DEGREE = 100
_LOAD_POLE = 0.85  # of the observer that comes with an integrator, unless one is given
REFUSALS = {
    UNCONTROLLABLE: "the model is uncontrollable, or nearly: it has no steady-state gain, a zero "
    "on the unit circle, or a pole that a zero cancels (lower the orders)",
    UNSTABLE_ZERO: "the model has an unstable zero, which cannot be cancelled",
}


class Design(TypedDict, total=False):
    """What a law should achieve; docs/adaptive-control.md describes each setting."""

    design: Literal["pole_placement", "minimum_variance", "linear_quadratic"] | None
    poles: ArrayLike | None
    observer: ArrayLike | None
    cancel_zeros: bool
    input_weight: float | None
    integral: bool | None


@dataclass(frozen=True, eq=False)
class RST(Saveable, kind="control.RST"):
    """The law R u = T r - S y, in ascending powers of q⁻¹, with R monic."""

    R: Array
    S: Array
    T: Array

    @classmethod
    def from_rows(cls, law: Array) -> Self:
        """From three padded rows."""
        ends = [np.flatnonzero(abs(row) > 1e-10 * abs(row).max()).max(initial=0) for row in law]
        return cls(*(row[: end + 1].copy() for row, end in zip(law, ends, strict=True)))

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def _from_roots(name: str, roots: ArrayLike) -> Array:
    try:
        points = np.asarray(roots, dtype=complex).ravel()
    except TypeError, ValueError, OverflowError:
        points = np.array([np.nan], dtype=complex)
    check_count(f"the number of {name}", len(points), 0, MOST_DEGREE)
    if (np.abs(points) < 1).all():
        polynomial = np.atleast_1d(np.poly(points))
        if np.abs(polynomial.imag).max() < 1e-9:
            return np.array(polynomial.real, dtype=float)
    raise ArgumentError(
        f"{name} is {roots!r}; pass points z inside the unit circle, complex ones in conjugate "
        "pairs. A continuous pole s is z = exp(s dt), and a polynomial's are numpy.roots(p)"
    )


def checked_goal(given: Design, *, wandering: bool, integral: bool | None = None) -> Goal:
    """A user's settings for a plant whose load is ``wandering``, as the kernel takes them.

    ``integral`` is the default for that setting, if it is not to follow from the design.
    """
    for name in sorted(given.keys() - Design.__annotations__.keys()):
        raise TypeError(
            f"unexpected keyword argument {name!r}; a design takes {list(Design.__annotations__)}"
        )
    poles, observer, weight = given.get("poles"), given.get("observer"), given.get("input_weight")
    design = given.get("design")
    if design is None:
        design = "linear_quadratic" if poles is None else "pole_placement"
    check_option("design", design, ("pole_placement", "minimum_variance", "linear_quadratic"))
    placing = design == "pole_placement"
    cancel = check_flag("cancel_zeros", given.get("cancel_zeros", False))
    if placing == (poles is None) or (cancel and not placing):
        raise ArgumentError("pole placement needs poles=; only it takes poles= and cancel_zeros=")
    if weight is not None and design != "linear_quadratic":
        raise ArgumentError(f"input_weight has no meaning with design={design!r}; leave it out")
    if given.get("integral") is not None:
        integral = check_flag("integral", given["integral"])
    elif integral is None:
        integral = wandering or design != "minimum_variance"
    if wandering and not integral:
        raise ArgumentError("a differenced model needs integral action in the law")
    if observer is None:
        observer = [_LOAD_POLE] if integral and not wandering else []
    if weight is None:
        weight = AUTOMATIC if design == "linear_quadratic" else 0.0
    else:
        weight = check_positive("input_weight", weight, or_zero=True)
    wanted = np.zeros(0) if poles is None else _from_roots("poles", poles)
    return Goal(wanted, _from_roots("observer", observer), weight, integral, cancel)


def law_length(goal: Goal, degrees: int) -> int:
    """Room for R, S and T, for a plant whose polynomials' degrees add up to ``degrees``."""
    check_count("the sum of the plant's orders and delay", degrees, 0, MOST_DEGREE)
    return degrees + len(goal.poles) + len(goal.observer) + 3


def design_rst(model: LinearModel, **design: Unpack[Design]) -> RST:
    """The law for a known discrete plant with one input and one output, in deviation variables.

    With ``poles``, A R + B S = A_m A_o C, where A_m has those roots and A_o those of ``observer``.
    Otherwise the law minimises E (y - r)² + ρ u², with Δu for u under ``integral`` action.

    >>> import sysident as si
    >>> plant = si.Polynomial(A=[1, -0.9], B=[0, 3], C=[1, -0.3])
    >>> design_rst(plant, design="minimum_variance").S.round(6).tolist()
    [0.2]
    """
    if not isinstance(model, LinearModel) or (model.nu, model.ny) != (1, 1) or model.dt is None:
        raise ArgumentError(
            "model must be linear and discrete, with one input and one output; sample a "
            "continuous one with to_discrete(dt)"
        )
    plant = model.to_polynomial()
    wandering = plant.D.tolist() == [1.0, -1.0]
    D = np.ones(1) if wandering else plant.D
    A, C = np.convolve(np.convolve(plant.A, plant.F), D), np.convolve(plant.C, plant.F)
    if np.abs(np.polysub(A[::-1], C[::-1])).max() < 1e-9:
        # White output noise is no noise model, and would leave A's modes as they are.
        C = np.ones(1)
    elif not is_inside(C, 1.0):
        raise ModelError("the model's noise polynomial is unstable, so it gives no observer")
    B = np.pad(np.convolve(plant.B, D), (round(plant.delay.item() / model.dt), 0))
    if B[0]:
        raise ArgumentError("the model's input acts at once; a control law needs nk of at least 1")
    goal = checked_goal(design, wandering=wandering)
    law = np.zeros((3, law_length(goal, len(A) + len(B) + len(C) - 3)))
    if verdict := solve_design(A, B, C, goal, 1.0, law):
        raise ModelError(REFUSALS[verdict])
    return RST.from_rows(law)
