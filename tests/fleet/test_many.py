"""Fleets: order, failures, resuming, and workers that die."""

import csv
import json
import os
import pickle
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from multiprocessing import get_context

import numpy as np
import pytest

import sysident as si
from benchmarks.fleet_plants import COLUMNS, write_logs
from sysident.cli.app import main

pytestmark = pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")
ARX = {"estimator": si.arx, "na": 1, "nb": 1}
FLAGS = ["--input", "valve", "--output", "level", "--time", "time"]


def plant(gain):
    u = si.signals.prbs(60)
    return si.Data(y=gain * u[:-1], u=u[1:])


def gains(outcomes):
    return [
        round(one.dc_gain().item(), 6) if isinstance(one, si.Model) else None for one in outcomes
    ]


class Fatal:
    """Ends the process that unpickles it, as the system does to a worker out of memory."""

    def __reduce__(self):
        return os._exit, (1,)


@pytest.fixture
def logs(tmp_path):
    return write_logs(tmp_path / "logs", 5, rows=200, broken=1)


def test_a_failure_keeps_its_slot_and_is_announced():
    with pytest.warns(si.IdentificationWarning, match="2 of 4 datasets failed.*index 1"):
        found = si.identify_many([plant(2), plant(0), None, [plant(3)] * 2], estimator=si.fir, nb=1)
    assert gains(found) == [2, None, None, 3]
    assert isinstance(found[1], si.DataError) and isinstance(found[2], si.ArgumentError)
    assert si.identify_many([], estimator=si.fir, nb=1) == []


def test_identify_is_the_default(logs):
    data = si.read(logs[0], **COLUMNS)
    assert gains(si.identify_many([data])) == gains([si.identify(data)])


def test_threads_give_the_serial_models(logs):
    calls = []
    serial = si.identify_many(logs, read_options=COLUMNS, **ARX)
    with ThreadPoolExecutor(3) as pool:
        threaded = si.identify_many(
            logs, pool, read_options=COLUMNS, progress=lambda *both: calls.append(both), **ARX
        )
    assert gains(threaded) == gains(serial) and gains(serial).count(None) == 1
    assert calls == [(done, 5) for done in range(1, 6)]


def test_the_readers_doubts_reach_the_report(logs):
    lines = logs[0].read_text().splitlines()
    logs[0].write_text("\n".join(lines[:50] + lines[60:]))
    (model,) = si.identify_many(logs[:1], read_options=COLUMNS, **ARX)
    assert "gap in time" in model.report.warnings[0]


def test_only_the_log_that_ends_its_process_fails():
    datasets = [plant(1), plant(2), Fatal(), plant(4), plant(5), plant(6), plant(7)]
    found = si.identify_many(datasets, workers=2, estimator=si.fir, nb=1)
    assert gains(found) == [1, 2, None, 4, 5, 6, 7]
    assert "process ended" in str(found[2])


def test_a_broken_executor_gives_errors_and_no_hang():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = si.identify_many([Fatal(), plant(1)], pool, estimator=si.fir, nb=1)
    assert all(isinstance(one, BrokenExecutor) for one in found)


def test_dask_finishes_although_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    logs = write_logs(tmp_path, 40, rows=200, broken=2)
    local = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        victim = cluster.workers[0].process.process

        def kill(done, _):
            if done == 1:
                os.kill(victim.pid, 9)

        found = si.identify_many(logs, client, read_options=COLUMNS, progress=kill, **ARX)
    assert gains(found) == gains(si.identify_many(logs, read_options=COLUMNS, **ARX))
    assert gains(found).count(None) == 2


def test_a_rerun_does_only_what_is_missing_changed_or_damaged(tmp_path, monkeypatch):
    logs, folder, fitted = write_logs(tmp_path, 5, rows=200), tmp_path / "kept", []
    monkeypatch.setattr(
        "sysident.fleet.jobs.read", lambda p, **k: fitted.append(p) or si.read(p, **k)
    )

    def rerun(**changes):
        fitted.clear()
        return si.identify_many(logs, read_options=COLUMNS, folder=folder, **ARX | changes)

    def interrupt(done, _):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rerun(progress=interrupt)
    whole = rerun()
    assert fitted == logs[3:]
    assert gains(rerun()) == gains(whole) and not fitted
    logs[1].write_text(logs[2].read_text())
    next(folder.glob(f"{logs[4].stem}-*")).write_text("{")
    assert gains(rerun())[1] == gains(whole)[2] and fitted == [logs[1], logs[4]]
    rerun(na=2)
    assert fitted == logs


def test_records_are_kept_by_their_content(tmp_path):
    for datasets in ([plant(1), plant(2)], [plant(2), pickle.loads(pickle.dumps(plant(1)))]):
        found = si.identify_many(datasets, folder=tmp_path, estimator=si.fir, nb=1)
    assert gains(found) == [2, 1] and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"datasets": plant(1)}, "pass a list"),
        ({"executor": 4}, "workers="),
        ({"workers": 0}, "at least 1"),
        ({"workers": 10**4}, "limit"),
        ({"nc": 2}, "valid options are na"),
        ({"read_options": {"input": "u"}}, "valid options are inputs"),
    ],
)
def test_bad_requests_are_refused_before_any_work(arguments, cause):
    with pytest.raises(si.SysidentError, match=cause):
        si.identify_many(**{"datasets": [plant(1)]} | ARX | arguments)


def test_the_command_summarises_and_resumes(logs, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(logs[0].parent)
    logs[0].rename("=1+1 [red]\x1b.csv")
    out = tmp_path / "out"

    def fleet(*more):
        with pytest.raises(SystemExit) as ended:
            main(["fleet", ".", "absent.csv", *FLAGS, "--workers", "1", "--save", str(out), *more])
        assert ended.value.code == 1
        return capsys.readouterr().out

    text = fleet()
    assert "4 fitted, 0 reused, 2 failed" in text and "=1+1 [red]\\x1b.csv" in text
    assert "--torn 'missing'" in text
    rows = json.loads(fleet("--json"))
    assert [row["status"] for row in rows].count("reused") == 4
    assert si.load(rows[0]["model"]).dc_gain() == pytest.approx(np.array(rows[0]["gain"]))
    with (out / "summary.csv").open(encoding="utf-8") as stream:
        assert next(csv.DictReader(stream))["log"].startswith("'=1+1")


def test_an_executor_that_closes_midway_keeps_the_results_so_far():
    class Closing(Executor):
        """Finishes one job, cancels the next and refuses the rest, as Dask does."""

        calls = 0

        def submit(self, function, job):
            self.calls, future = self.calls + 1, Future()
            if self.calls > 2:
                raise RuntimeError("closed")
            if self.calls == 1:
                future.set_result(function(job))
            else:
                future.cancel()
                future.set_running_or_notify_cancel()
            return future

    found = si.identify_many([plant(2)] * 3, Closing(), estimator=si.fir, nb=1)
    assert gains(found) == [2, None, None]
    assert all("closed" in str(error) for error in found[1:])
