"""Subspace, polynomial and state-space fits, and simulation, beside their fastest sound peers."""

import contextlib
import ctypes
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy.signal import lfilter

import sysident as si
from benchmarks.linear_plants import box_jenkins, random_state_space
from benchmarks.timing import Row, cpu_time


@contextlib.contextmanager
def silenced():
    """Some peers print their progress from C."""
    kept, sink = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 1)
    try:
        yield
    finally:
        print(end="", flush=True)
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
        os.close(sink)


def fit(model, u, clean):
    """The mean simulation fit to the noise-free outputs."""
    return si.compare(model, si.Data(y=clean, u=u)).fit.mean()


def ctrlsys_subspace(u, y, order):
    import ctrlsys

    def call():
        nu, ny, inputs, outputs = (
            u.shape[1],
            y.shape[1],
            np.array(u, order="F"),
            np.array(y, order="F"),
        )
        factor = ctrlsys.ib01ad(
            "M", "C", "N", "O", "N", "N", 20, nu, ny, inputs, outputs, 0.0, -1.0
        )[1]
        return ctrlsys.ib01bd("C", "A", "K", 20, order, nu, ny, len(u), factor, 0.0)[:4]

    return cpu_time(call), call()


def subspace_row(channels, order, samples, target):
    u, y, clean, _ = random_state_space(1, samples, order, channels)
    with ProcessPoolExecutor(1) as pool:  # ctrlsys can abort its process
        peer, (A, C, B, D) = pool.submit(ctrlsys_subspace, u, y, order).result()

    def ours():
        return si.subspace(si.Data(y=y, u=u), order=order, horizon=20)

    quality = (
        f"fit {fit(ours(), u, clean):.2f} against {fit(si.StateSpace(A, B, C, D), u, clean):.2f}"
    )
    task = f"Subspace, {channels}x{channels}, order {order}, N = {samples:,}"
    return Row(task, cpu_time(ours), "ctrlsys", peer, target, quality)


def textbook_loss(u, y, A, B, C, D, F):
    return np.mean(lfilter(D, C, lfilter(A, 1, y) - lfilter(B, F, u)) ** 2)


def pysib_fit(kind, u, y, orders):
    import pysib

    found = getattr(pysib, kind)(u, y, *orders.values(), 1)[1]
    return [np.ravel(found.get(name, 1.0)) for name in "ABCDF"]


def sippy_armax(kind, u, y, orders):
    from sippy_unipi import system_identification

    found = system_identification(y.copy(), u.copy(), "ARMAX", ARMAX_orders=[*orders.values(), 0])
    B, A, C, D = (np.ravel(p[0][0]) for p in (found.G.num, found.G.den, found.H.num, found.H.den))
    return A, np.r_[np.zeros(len(A) - len(B)), B], np.r_[np.zeros(len(D) - len(C)), C], [1.0], [1.0]


def polynomial_row(kind, samples, orders, peer_name, peer_fit, target, systems=3):
    """The times are means over a few systems, because the number of iterations varies."""
    times, losses = [], []
    for seed in range(systems):
        plant = box_jenkins(seed, samples)
        u, e = plant.u, np.random.default_rng([seed, 1]).normal(size=samples)
        clean, noise = (
            lfilter(plant.b, plant.f, u),
            {"armax": lfilter(plant.c, plant.f, e), "oe": e}.get(kind),
        )
        y = plant.y if noise is None else clean + 0.3 * clean.std() / noise.std() * noise

        def ours(u=u, y=y):
            return getattr(si, kind)(si.Data(y=y, u=u), **orders)

        def peer(u=u, y=y):
            with silenced():
                return peer_fit(kind, u, y, orders)

        times.append([cpu_time(ours, 0.3), cpu_time(peer, 0.3)])
        errors = y - ours().predict(si.Data(y=y, u=u))[:, 0]
        losses.append(np.mean(errors**2) / textbook_loss(u, y, *peer()))
    own, other = np.mean(times, axis=0)
    task = f"{kind.upper()}, order {orders['nb']}, N = {samples:,}"
    return Row(task, own, peer_name, other, target, f"loss ratio {max(losses):.3f} at worst")


def state_space_row():
    from jax_sysid.models import LinearModel

    u, y, clean, _ = random_state_space(2, 5000, 4, 2)

    def peer():
        model = LinearModel(4, 2, 2, feedthrough=False)
        model.loss(rho_x0=1e-8, rho_th=1e-8)
        model.optimization(adam_epochs=0, lbfgs_epochs=1000, iprint=-1)
        with silenced():
            model.fit(y, u)
        return si.StateSpace(*map(np.asarray, model.ssdata()))

    def ours():
        return si.state_space(si.Data(y=y, u=u), order=4)

    quality = f"fit {fit(ours(), u, clean):.2f} against {fit(peer(), u, clean):.2f}"
    task = "State-space prediction error, 2x2, order 4, N = 5,000"
    return Row(task, cpu_time(ours), "jax-sysid", cpu_time(peer, 3), 10, quality)


def simulation_row():
    from ctrlsys import tf01md

    u, _, _, model = random_state_space(3, 1_000_000, 8, 3)

    def peer():
        matrices = (np.array(m, order="F") for m in (model.A, model.B, model.C, model.D, u.T))
        return tf01md(*matrices, np.zeros(8))[0].T

    quality = f"differ by {np.abs(model.simulate(u) - peer()).max():.0e}"
    task = "Simulation, 3x3, order 8, N = 1,000,000"
    return Row(task, cpu_time(lambda: model.simulate(u)), "ctrlsys", cpu_time(peer), 3, quality)


def rows():
    yield subspace_row(3, 8, 100_000, 2)
    yield subspace_row(3, 8, 10_000, 1.5)
    yield subspace_row(1, 4, 100_000, 2)
    yield subspace_row(1, 4, 1000, 0.5)
    yield polynomial_row("arx", 100_000, {"na": 10, "nb": 10}, "pysib", pysib_fit, 10)
    yield polynomial_row("bj", 1000, {"nb": 4, "nc": 4, "nd": 4, "nf": 4}, "pysib", pysib_fit, 100)
    yield polynomial_row("armax", 10_000, {"na": 4, "nb": 4, "nc": 4}, "SIPPY", sippy_armax, 20)
    yield polynomial_row("oe", 10_000, {"nb": 4, "nf": 4}, "pysib", pysib_fit, 50)
    yield simulation_row()
    yield state_space_row()
