"""What the tests of PyTorch share. Without PyTorch, a module that imports this is skipped."""

import functools

import pytest

import cutile as ct
from tests.frameworks.kernels import multiply

torch = pytest.importorskip("torch")
pytest.importorskip("cutile.torch")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
equal = functools.partial(torch.testing.assert_close, rtol=0, atol=0)


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | options)


eagerly_and_compiled = pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])


def ramp(requires_grad=False):
    return torch.arange(1.0, 9, device=DEVICE).requires_grad_(requires_grad)


def launched(x, y):
    out = torch.empty_like(x)
    ct.launch(None, 1, multiply, (x, y, out))
    return out
