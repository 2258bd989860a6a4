"""Controllers on fitted physical equations."""

import pytest
from numpy.testing import assert_allclose

import sysident as si


def physical(slope):
    equations = si.greybox.Equations({"x": slope}, {"y": "x"}, ["u"])
    return si.greybox.PhysicalModel(equations, {"k": 2.0, "tau": 10.0})


def test_linear_equations_serve_as_any_linear_model():
    model, twin = physical("(k*u - x)/tau"), si.StateSpace(-0.1, 0.2, 1, dt=None)
    assert_allclose(*(si.control.MPC(one, dt=1.0).step(1.0, 0.0) for one in (model, twin)))
    assert_allclose(*(si.control.tune_pid(one, dt=1.0).parallel for one in (model, twin)))


def test_nonlinear_equations_are_sent_to_linearise():
    with pytest.raises(si.ModelError, match="linearise"):
        si.control.tune_pid(physical("(k*u - x**3)/tau"), dt=1.0)
