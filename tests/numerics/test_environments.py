"""Kernels and fits under upgrades, read-only installs, threads and forked workers."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter
from threadpoolctl import threadpool_info

import sysident as si

KERNEL = "from sysident.numerics.compiled import kernel\n{}\n@kernel\ndef {}(x):\n    return {}\n"


def answer(folder, **variables):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": ""} | variables
    command = [
        sys.executable,
        "-c",
        "import caller; print(caller.outer(1), len(caller.outer.stats.cache_hits))",
    ]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    ).stdout.split()


def write_kernels(folder, factor):
    (folder / "callee.py").write_text(KERNEL.format("", "inner", f"{factor} * x"))
    if not (folder / "caller.py").exists():
        (folder / "caller.py").write_text(
            KERNEL.format("from callee import inner", "outer", "inner(x)")
        )


def test_a_cached_kernel_follows_an_upgrade_of_its_callee(tmp_path):
    write_kernels(tmp_path, 2)
    assert [answer(tmp_path), answer(tmp_path)] == [["2", "0"], ["2", "1"]]
    write_kernels(tmp_path, 3)
    assert answer(tmp_path) == ["3", "0"]


def test_kernels_run_where_nothing_is_writable(tmp_path):
    write_kernels(tmp_path, 2)
    # Files in place of the cache folders stop even a superuser.
    (tmp_path / "__pycache__").touch()
    blocked = str(tmp_path / "__pycache__" / "home")
    assert answer(tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked) == ["2", "0"]


def fitted(seed):
    u, e = np.random.default_rng(seed).normal(size=(2, 400))
    data = si.Data(y=lfilter([0, 1], [1, -0.8], u) + 0.1 * e, u=u)
    return np.r_[si.identify(data).step_response(9).ravel(), si.oe(data, 1, 1).parameter_vector]


def test_threads_agree_with_a_serial_run_and_give_blas_its_threads_back():
    expected = [fitted(seed) for seed in range(4)]
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fitted, range(4))), expected)
    assert [library["num_threads"] for library in threadpool_info()] == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_agrees_with_its_parent():
    expected, context = fitted(0), multiprocessing.get_context("fork")
    results = context.Queue()
    worker = context.Process(target=lambda: results.put(fitted(0)), daemon=True)
    worker.start()
    assert_array_equal(results.get(timeout=120), expected)
    worker.join()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, sysident; print(*{'numba', 'scipy', 'pandas'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip()
        == b""
    )
