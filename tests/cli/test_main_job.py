"""`sysident fit`, `compare` and `simulate`, as a user types them."""

import csv
import io
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si
from sysident.cli.app import main

COLUMNS = ["--input", "Q", "--output", "T", "--time", "Time"]


def write_log(path, seed=0, header="Time,Q,T", n=400):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.choice([-5.0, 5.0], n // 4), 4)
    y = lfilter([0, 0, 0, 0.4], [1, -0.8], u) + 0.1 * rng.normal(size=n)
    table = np.column_stack([2 * np.arange(n), u + 40, y + 80])
    np.savetxt(path, table[:, : header.count(",") + 1], delimiter=",", header=header, comments="")
    return str(path)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log("log.csv")

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(list(arguments))
        out, err = capsys.readouterr()
        assert stopped.value.code == status, err
        return err if status else out

    return call


def test_fit_then_compare_then_simulate(run):
    text = run("fit", "log.csv", *COLUMNS, "--save", "m.json")
    assert "dead time 4 s" in text and "cross-validation" in text
    model, fresh = si.load("m.json"), si.read(write_log("new.csv", 1), "Q", "T", "Time")
    scored = json.loads(run("compare", "m.json", "new.csv", "--time", "Time", "--json"))
    assert_allclose(scored["fit"], si.compare(model, fresh).fit)
    assert scored["fit"][0] > 97
    write_log("plan.csv", 1, "Time,Q")
    header, *rows = csv.reader(io.StringIO(run("simulate", "m.json", "plan.csv", "--time", "Time")))
    assert header == ["time", "T"]
    assert_allclose(
        np.array(rows, dtype=float), np.column_stack([fresh.time, model.simulate(fresh)])
    )


def test_several_logs_are_experiments_and_json_is_strict(run):
    arguments = "log.csv", write_log("more.csv", 2), "--validate", write_log("new.csv", 1)
    found = json.loads(run("fit", *arguments, *COLUMNS, "--json"), parse_constant=pytest.fail)
    assert_allclose(found["gain"], 2, rtol=0.01)
    assert (found["order"], found["delay"]) == (1, [[4.0]])
    assert found["samples"] > 780 and found["validation"]["fit"][0] > 97


@pytest.mark.parametrize(
    "options, kind",
    [
        ("--method process", "Process"),
        ("--method oe --nb 1 --nf 1 --nk 3 --stable", "Polynomial"),
        ("--method state-space --order 3", "StateSpace"),
        ("--method narx --degree 2", "NARXModel"),
        ("--method switched --na 1 --nb 1 --nk 3", "SwitchedModel"),
        ("--method time-varying --na 1 --nb 3", "TimeVaryingModel"),
    ],
)
def test_other_methods(run, options, kind):
    logs = [write_log(f"{seed}.csv", seed, n=120) for seed in range(5)]
    found = json.loads(run("fit", *logs, *COLUMNS, *options.split(), "--json", "--save", "m.json"))
    assert found["kind"] == type(si.load("m.json")).__name__ == kind
    assert json.loads(run("compare", "m.json", logs[0], "--steps", "1", "--json"))["fit"][0] > 90


def test_physical_equations(run, tmp_path):
    u = np.repeat(np.random.default_rng(0).normal(size=50), 4)
    y = lfilter([0, 3 * (1 - np.exp(-0.2))], [1, -np.exp(-0.2)], u)
    np.savetxt("tank.csv", np.column_stack([u, y]), delimiter=",", header="q,level", comments="")
    (tmp_path / "tank.toml").write_text(
        'inputs = ["q"]\n[states]\nh = "(k*q - h)/tau"\n[outputs]\nlevel = "h"\n'
    )
    found = json.loads(run("fit", "tank.csv", "--equations", "tank.toml", "--json"))
    assert found["parameters"] == pytest.approx({"k": 3, "tau": 5}, rel=1e-4)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("fit nowhere.csv --output T", "nowhere.csv"),
        ("fit log.csv --input Heater --output T", "Time"),
        ("fit log.csv --output T --method oe", "needs --nb and --nf"),
        ("fit log.csv --output T --na 2", "takes no --na"),
        ("fit log.csv --output T --method magic", "valid options"),
        ("fit log.csv --output T --save log.csv", "would be overwritten"),
        ("fit log.csv --output T --save no/m.json", "folder does not exist"),
        ("compare log.csv log.csv", "not a file saved by sysident"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(run, arguments, cause):
    message = run(*arguments.split(), status=1)
    assert cause in message
    assert message.startswith("error: ") and message.count("\n") == 1


def test_names_stay_text(run):
    write_log("odd.csv", header="Time,[red]\x1b[2J,=1+1")
    text = run("fit", "odd.csv", "--input", "#2", "--output", "#3", "--save", "m.json")
    assert "[red]" in text and "=1+1" in text and "\x1b" not in text
    assert run("simulate", "m.json", "odd.csv").startswith("time,'=1+1\n")
