"""Tuning on a GPU's clock and memory."""

import pytest

import cutile as ct
from tests.frameworks import kernels


@ct.kernel
def wait_for(flag, value: ct.Constant[int]):
    while ct.atomic_add(flag, 0, 0) != value:
        pass


@pytest.mark.alone
def test_the_search_agrees_with_torchs_events(torch):
    x, out = torch.randn(1 << 26, device="cuda"), torch.empty(1 << 26, device="cuda")
    result = ct.tune.exhaustive_search(
        [2, 1], None, lambda part: len(x) // 1024 // part, kernels.scale, lambda _: (x, out, 2.0, 1024), quiet=True
    )
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(20):
        ct.launch(None, len(x) // 1024, kernels.scale, (x, out, 2.0, 1024))
    end.record()
    end.synchronize()
    assert result.best.config == 2
    assert result.successes[1].mean_us == pytest.approx(1e3 * start.elapsed_time(end) / 20, rel=0.3)


def test_a_kernel_that_hangs_is_killed(cupy):
    flag = cupy.ones(1, cupy.int32)
    result = ct.tune.exhaustive_search(
        [2, 1], None, lambda _: 1, wait_for, lambda value: (flag, value), quiet=True, single_run_timeout_sec=1
    )
    assert (result.best.config, [failure[:2] for failure in result.failures]) == (1, [(2, TimeoutError)])


def test_autotuning_a_product(torch):
    tuned = ct.autotune({"tm": [64, 128], "tn": [64, 128], "tk": [64]})(kernels.matmul)
    a, b, c = (torch.randn(1024, 1024, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    ct.launch(torch.cuda.Stream(), lambda config: (1024 // config.tm, 1024 // config.tn), tuned, (a, b, c))
    torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=1e-2, atol=1e-2)


def test_tuning_is_refused_during_a_capture(torch):
    x = torch.ones(77, device="cuda")
    with (
        pytest.raises(RuntimeError, match="launch it once before the capture"),
        torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"),
    ):
        kernels.tuned_scaled(x + 1, 2.0)
