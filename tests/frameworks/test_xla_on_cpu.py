"""Under `jax.jit` on the CPU, a kernel is a native call."""

import numpy as np
import pytest

import cutile as ct
from cutile.runtime import xla_plans

jax = pytest.importorskip("jax")


@ct.kernel
def halve(x, out, stop):
    ct.store(out, ct.bid(0), ct.load(x.slice(0, 0, stop), ct.bid(0), 64) * 0.5)


def halved(x, stop):
    return jax.jit(lambda x: ct.call(len(x) // 64 + 1, halve, (x, ct.Output.like(x), stop)))(on_cpu(x))


def on_cpu(x):
    return jax.device_put(x, jax.devices("cpu")[0])


def test_no_python_runs_and_subnormals_are_kept(monkeypatch):
    monkeypatch.setattr(xla_plans, "run_on_cpu", None)
    x = np.full(1000, 2.0**-126, np.float32)
    assert (np.asarray(halved(x, 1000)) == 2.0**-127).all()


def test_a_fault_names_its_block():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)KernelFault: This load of 'x'.*In block \(15, 0, 0\)"):
        halved(np.ones(1000, np.float32), 1001).block_until_ready()
