"""`sysident tune`, from a saved model and from a log."""

import json

import numpy as np
import pytest

import sysident as si
from benchmarks.process_plants import response
from sysident.cli.app import main


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["tune", *map(str, arguments)])
    return ended.value.code, *capsys.readouterr()


@pytest.fixture
def saved(tmp_path):
    si.save(si.Process(2, 10, delay=3.4, inputs=["\x1b[2Jvalve"]), tmp_path / "m.json")
    return tmp_path / "m.json"


def test_a_saved_model(capsys, saved):
    code, text, _ = run(capsys, saved)
    assert code == 0
    assert "Kc = 0.7353, Ti = 10 s" in text
    assert "\x1b" not in text


def test_a_log_and_the_saved_tuning(capsys, tmp_path):
    u, log = np.repeat([0.0, 5.0], [10, 140]), tmp_path / "step.csv"
    rows = np.column_stack([np.arange(150), u + 40, response([-2], [30, 13, 1], 3.4, u) + 70])
    np.savetxt(log, rows, delimiter=",", header="Time,Q,T", comments="")
    columns = ["--input", "Q", "--output", "T", "--time", "Time"]
    code, text, _ = run(
        capsys, log, *columns, "--derivative", "--json", "--save", tmp_path / "t.json"
    )
    found = json.loads(text)
    assert (code, found["direction"], found["margins"]["stable"]) == (0, "direct", True)
    assert found["series"] == pytest.approx({"kc": -10 / 13.6, "ti": 10, "td": 3})
    again = json.loads(run(capsys, tmp_path / "t.json", "--max-sensitivity", 1.4, "--json")[1])
    assert again["margins"]["max_sensitivity"] == pytest.approx(1.4, rel=0.002)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-sensitivity", "0.5"], "--max-sensitivity is 0.5"),
        (["--dt", "1"], "--controller-dt"),
        (["--output", "level"], "--output one of"),
    ],
)
def test_errors_name_the_flag(capsys, saved, arguments, message):
    code, _, error = run(capsys, saved, *arguments)
    assert code == 1
    assert message in error


def test_a_first_order_log_gets_one_lag_and_no_warning(capsys, tmp_path):
    u, log = np.repeat([0.0, 5.0], [10, 140]), tmp_path / "step.csv"
    y = response([2], [10, 1], 3.4, u) + np.random.default_rng(0).normal(0, 0.02, 150)
    np.savetxt(log, np.column_stack([u, y]), delimiter=",", header="Q,T", comments="")
    _, text, _ = run(capsys, log, "--input", "Q", "--output", "T", "--dt", 1, "--json")
    found = json.loads(text)
    assert not found["warnings"]
    assert found["parallel"]["kp"] == pytest.approx(0.7353, rel=0.02)


def test_an_estimator_saved_by_track(capsys, tmp_path):
    si.save(si.recursive.ARX(1, 1, theta0=[-0.9, 0.1]), tmp_path / "online.json")
    code, text, _ = run(capsys, tmp_path / "online.json")
    assert code == 0 and "Kc = " in text
