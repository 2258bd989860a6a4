"""What python-control cannot take as it is."""

import numpy as np
import pytest

import sysident as si


def test_names_that_differ_only_in_a_dot_stay_apart():
    model = si.StateSpace([[0.5]], [[1, 2]], [[1]], np.zeros((1, 2)), inputs=["a.b", "a_b"])
    exported = model.to_control()
    assert exported.input_labels == ["a_b_", "a_b"]
    assert exported.B[0, exported.find_input("a_b")] == 2


def test_a_model_with_no_input_is_refused_by_name():
    with pytest.raises(si.ModelError, match="no input"):
        si.Polynomial(A=[1, -0.5]).to_control()
