"""Hand a linear model to python-control or SciPy, in deviation variables."""

from typing import Any

from sysident.errors import ModelError, warn
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array


def _matrices(model: LinearModel) -> list[Array]:
    system = model.realisation.without_noise()
    if model.dt is not None:
        system = system.absorbed()
    elif system.lag.any():
        warn(
            f"the exported model lacks the dead time of up to {system.lag.max():g} "
            f"{model.time_unit}, which it cannot hold; export model.to_discrete(dt) to keep it"
        )
    return [system.A.copy(), system.B @ system.mixing, system.C.copy(), system.D @ system.mixing]


def _labels(names: tuple[str, ...]) -> list[str]:
    """python-control refuses dots in names, and silently merges the labels of equal ones."""
    labels: list[str] = []
    for name in names:
        label = name.replace(".", "_")
        while label in labels or (label != name and label in names):
            label += "_"
        labels.append(label)
    return labels


def to_control(model: LinearModel) -> Any:
    """A ``control.StateSpace`` with the model's names."""
    if not model.nu:  # python-control misreads the shape of a matrix with one row and no column
        raise ModelError("the model has no input, which python-control needs; use to_scipy()")
    try:
        import control
    except ImportError as error:
        raise ImportError('to_control needs the "python-control" extra of sysident') from error
    inputs, outputs = _labels(model.inputs), _labels(model.outputs)
    return control.ss(*_matrices(model), model.dt or 0, inputs=inputs, outputs=outputs)


def to_scipy(model: LinearModel) -> Any:
    """A ``scipy.signal.StateSpace``."""
    from scipy.signal import StateSpace

    return StateSpace(*_matrices(model), **({"dt": model.dt} if model.dt else {}))
