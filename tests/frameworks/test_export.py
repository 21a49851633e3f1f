"""Files of `torch.export` and `jax.export` that hold kernels, run by a process that lacks their source."""

import json
import zipfile
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import cutile as ct
from cutile.portable import exporting
from examples.rms_norm import rms_norm
from tests.frameworks import kernels
from tests.frameworks.kernels import product, scaled, times, times_in_place
from tests.runtime.support import add_up, aligned, output_of

jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")

WEIGHT = np.linspace(1, 2, 12, dtype=np.float32)
STORED = Path(__file__).parents[1] / "stored" / "exported-kernel-1"

WITHOUT_SOURCE = """
        import sys
        import numpy as np
        sys.modules["tests"] = sys.modules["examples"] = None
        x = np.sin(np.arange(60, dtype=np.float32)).reshape(5, 12)
"""


def rows(count):
    return np.sin(np.arange(12 * count, dtype=np.float32)).reshape(count, 12)


# The derivative of an autotuned kernel cannot be stored for symbolic sizes, but the kernel itself can be its backward.
halved = kernels.with_rules(lambda x: kernels.tuned_scaled(x, 0.5), lambda d, x: kernels.tuned_scaled(d, 0.5))


def model(x, weight):
    flat = rms_norm(x, weight).reshape(-1)
    return times_in_place(halved(flat), scaled(flat, x.shape[0]))


def module_of(function):
    return type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()


def test_torch_export_runs_in_another_process_at_any_batch_size(tmp_path):
    weight, batch = torch.tensor(WEIGHT), {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(module_of(lambda x: model(x, weight)), (torch.tensor(rows(3)),), dynamic_shapes=batch)
    torch.export.save(program, file := tmp_path / "model.pt2")
    code = f"""{WITHOUT_SOURCE}
        import torch, cutile.torch
        result = torch.export.load({str(file)!r}).module()(torch.tensor(x, requires_grad=True))
        try:
            result.sum().backward()
        except NotImplementedError as error:
            assert "backward is not in the exported file" in str(error)
            print(result.tolist())
    """
    np.testing.assert_allclose(json.loads(output_of(code)), model(rows(5), WEIGHT), 1e-5)
    with zipfile.ZipFile(file) as archive:
        assert not any(b"ct.load" in archive.read(name) for name in archive.namelist())


def test_jax_export_runs_in_another_process_at_any_batch_size(tmp_path):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 12"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: model(x, jax.numpy.asarray(WEIGHT))), platforms=("cpu", "cuda"))(
        shape
    )
    (file := tmp_path / "model.jax").write_bytes(exported.serialize(vjp_order=1))
    code = f"""{WITHOUT_SOURCE}
        import jax, cutile.jax
        function = jax.export.deserialize(bytearray(open({str(file)!r}, "rb").read())).call
        print([function(x).tolist(), function(x[:2]).tolist(), jax.grad(lambda x: function(x).sum())(x).tolist()])
    """
    five, two, gradient = json.loads(output_of(code))
    np.testing.assert_allclose(five, model(rows(5), WEIGHT), 1e-5)
    np.testing.assert_allclose(two, model(rows(2), WEIGHT), 1e-5)
    expected = jax.grad(lambda x: model(x, jax.numpy.asarray(WEIGHT)).sum())(rows(5))
    np.testing.assert_allclose(gradient, expected, 1e-4, 1e-4)


def test_jax_refuses_the_derivative_of_an_autotuned_kernel_at_symbolic_sizes():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(ct.NotDifferentiableError, match="'tuned_scale' where sizes are symbolic"):
        jax.export.export(jax.jit(jax.grad(lambda x: kernels.tuned_scaled(x, 0.5).sum())))(shape)


def test_jax_exports_a_vmap_over_a_symbolic_batch():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 12"), np.float32)
    exported = jax.export.export(jax.jit(jax.vmap(lambda row: scaled(row, row[1]))))(shape)
    np.testing.assert_array_equal(exported.call(rows(3)), rows(3) * rows(3)[:, 1:2])


def test_jax_refuses_to_export_a_symbolic_extent_that_is_annotated_static():
    @ct.kernel
    def kernel(x: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(0,))], out):
        ct.store(out, 0, ct.load(x, 0, x.shape[0]))

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(TypeError, match=r"'x'.*annotated static.*symbolic"):
        jax.export.export(jax.jit(lambda x: ct.call(1, kernel, (x, ct.Output.like(x)))))(shape)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_keeps_its_gradients(strict):
    pytest.importorskip("cutile.torch")
    sevenfold = kernels.with_rules(times, lambda gradient, x, y: (7 * gradient, None))
    program = torch.export.export(
        module_of(lambda x: times_in_place(x + 0, x) + sevenfold(x, x)), (torch.ones(8),), strict=strict
    )
    x = torch.arange(8.0, requires_grad=True)
    program.module()(x).sum().backward()
    assert x.grad.tolist() == (2 * x + 7).tolist()
    with pytest.raises(NotImplementedError, match="was decomposed"):
        program.run_decompositions().module()(x).sum().backward()


def test_torch_func_transforms_an_exported_program():
    program = torch.export.export(module_of(lambda x: times_in_place(times(x, x), x).sum()), (torch.ones(8),))
    x = torch.arange(16.0).view(2, 8)
    assert torch.vmap(torch.func.grad(program.module()))(x).tolist() == (3 * x * x).tolist()


def test_launches_lists_and_tuples_are_exported_and_decomposed():
    def function(x):
        out = torch.empty_like(x)
        ct.launch(None, 1, kernels.apply_affine, ((x, out), kernels.Affine(x, np.float32(0.5)), ct.int32))
        return product(ct.call(1, add_up, ([x, out], ct.Output.like(x))), x)

    program, x = torch.export.export(module_of(function), (torch.ones(8),)).run_decompositions(), torch.arange(8.0)
    assert "cutile kernel 1" in program.graph_module.code
    assert program.module()(x).tolist() == ((x + x * x) * x).tolist()


def test_torch_exports_for_cuda_with_no_gpu():
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(8, device="cuda")
    (output,) = torch.export.export(module_of(lambda x: scaled(x, 2.0)), (x,)).graph.output_node().args[0]
    assert output.meta["val"].is_cuda


def test_a_loaded_kernel_compiles_as_its_source_does():
    a, b, c = (aligned(np.zeros((128, 128), np.float16)) for _ in range(3))
    loaded = exporting.load(exporting.export(kernels.matmul, (a[:3, ::2], b[::2, :5], c[:3, :5], 64, 64, 64)).text)
    ours, theirs = loaded.inspect((a, b, c), arch="sm_90"), kernels.matmul.inspect((a, b, c, 64, 64, 64), arch="sm_90")
    assert ours.ptx == theirs.ptx


def test_sorts_stop_gradient_and_inline_code_are_exported_with_their_derivatives():
    @ct.inline_cuda("x * x")
    def square(x):
        return x * x

    @ct.kernel
    def kernel(x, out):
        tile = ct.load(x, 0, 4)
        ct.store(out, 0, square(ct.sort(tile)) + ct.stop_gradient(tile))

    x = np.float32([3, 1, 4, 2])
    loaded = exporting.load(exporting.export(kernel, (x, x.copy())).text)
    result, tangent = ct.jvp(lambda x: ct.call(1, loaded, (x, ct.Output.like(x))), (x,), (np.ones_like(x),))
    assert (result.tolist(), tangent.tolist()) == ([4, 5, 13, 18], [2, 4, 6, 8])


def test_a_kernel_of_the_first_format_still_runs(run):
    x, out = rows(2), np.zeros((2, 12), np.float32)
    run(exporting.load((STORED / "rms_norm.txt").read_text()), 2, x, WEIGHT, out, 1e-5)
    np.testing.assert_allclose(out, x * WEIGHT / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5), 1e-5)


def test_what_does_not_match_is_refused():
    x = np.zeros(8, np.float32)
    text = exporting.export(kernels.scale, (x, x.copy(), 2.0)).text
    with pytest.raises(ct.TileTypeError, match=r"'x'.*exported as an array float32.*but is an array int32"):
        ct.launch(None, 1, exporting.load(text), (x.astype(np.int32), x, 2.0))
    with pytest.raises(ValueError, match="needs a later cutile"):
        exporting.load(text.replace("kernel 1", "kernel 2"))
    with pytest.raises(ValueError, match="cannot be read"):
        exporting.load(text[:-40])
