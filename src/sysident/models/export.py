"""Hand a linear model to python-control or SciPy, in deviation variables."""

from typing import Any

from sysident.errors import warn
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


def to_control(model: LinearModel) -> Any:
    """python-control refuses dots in names, so they become underscores."""
    try:
        import control
    except ImportError as error:
        raise ImportError('to_control needs the "python-control" extra of sysident') from error
    inputs = [name.replace(".", "_") for name in model.inputs]
    outputs = [name.replace(".", "_") for name in model.outputs]
    return control.ss(*_matrices(model), model.dt or 0, inputs=inputs, outputs=outputs)


def to_scipy(model: LinearModel) -> Any:
    from scipy.signal import StateSpace

    return StateSpace(*_matrices(model), **({"dt": model.dt} if model.dt else {}))
