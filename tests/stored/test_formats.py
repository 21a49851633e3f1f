"""Holds each stored format to a file of it, which lies in the folder named for the format and its version.

These files are never rewritten. A change that fails a test here needs a new version, and a new folder.
"""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import cutile as ct
from cutile.__main__ import main
from cutile.base.recipe import FromParameter, LaunchRecipe, TensorMapRecipe
from cutile.compilation import ScalarConstraint
from cutile.compiler import disk_cache, launch_facts
from cutile.compiler.backend import GpuKernel
from cutile.conformance import command
from cutile.runtime import xla_plans
from cutile.runtime.native.warm import Function
from tests.frameworks.kernels import scale
from tests.runtime.support import fill, floats
from tests.signatures import array

BINARY = b"in place of\na cubin"
TENSOR_MAP = TensorMapRecipe(ct.float16, FromParameter(0), (FromParameter(1), 1), (64,), (64, 1), 128)
RECIPE = LaunchRecipe("fill", 384, 1024, (TENSOR_MAP,), persistent=True, cluster_blocks=2)


def stored(folder):
    (file,) = (Path(__file__).parent / folder).iterdir()
    return file


def outline(value):
    """The keys and types of JSON, without the values that differ between runs."""
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    return [outline(item) for item in value] if isinstance(value, list) else type(value)


@pytest.mark.parametrize("folder", ["tuning-1", "tuning-2"])
def test_an_older_tuning_file_gives_its_winner_whatever_the_irs_text(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CUTILE_TUNING_DIR", str(tmp_path))
    monkeypatch.setattr(ct, "__version__", "a later one")
    monkeypatch.setattr("cutile.tune.selection.format_kernel", lambda kernel: "another text")
    monkeypatch.setattr("cutile.tune.benches.device_name", lambda ordinal: "CPU (x86_64)")
    monkeypatch.setattr("cutile.tune.contest.Contest.time", lambda *_: pytest.fail("it was timed again"))
    shutil.copy(stored(folder), tmp_path)

    def winner(grid):
        return ct.autotune({"tile": [8, 32]})(scale).best_config(None, grid, (floats(32), floats(32), 2.0)).tile

    with pytest.raises(ValueError, match="writes different values"):  # so it is checked again
        winner(1)
    assert winner(lambda config: 32 // config.tile) == 32
    assert (tmp_path / stored(folder).name).read_bytes() == stored(folder).read_bytes()


def test_a_tuning_file_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTILE_TUNING_DIR", str(tmp_path))
    ct.autotune({"tile": [8, 32]})(scale).best_config(None, lambda c: 32 // c.tile, (floats(32), floats(32), 2.0))
    (file,) = tmp_path.iterdir()
    written, expected = (json.loads(each.read_text()) for each in (file, stored("tuning-2")))
    assert (written["cutile_tuning"], outline(written)) == (2, outline(expected))


def test_a_cached_binary_is_found_and_read(tmp_path):
    shutil.copy(stored("disk-cache-1"), tmp_path)
    assert disk_cache.fetch_or_build(tmp_path, 2**20, ("source", b"option"), lambda: pytest.fail("a miss")) == BINARY


def test_a_cached_binary_is_written(tmp_path):
    disk_cache.fetch_or_build(tmp_path, 2**20, ("source", b"option"), lambda: BINARY)
    assert (tmp_path / stored("disk-cache-1").name).read_bytes() == stored("disk-cache-1").read_bytes()


def test_the_launch_facts_of_an_exported_cubin():
    kernel = fill.build_ir([array(ct.float16), ScalarConstraint(ct.float32)])
    assert stored("launch-facts-1").read_text().strip() in launch_facts.define_launch_facts([(kernel, RECIPE)])


def test_the_plan_in_a_jax_executable_is_written():
    binding = xla_plans.Binding((3, 1, 1), [0, 192, 1, 7], [0, *[xla_plans.NO_BUFFER] * 3])
    assert xla_plans.for_gpu(GpuKernel((), BINARY, RECIPE), binding) == stored("xla-plan-2").read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_the_plan_in_a_jax_executable_is_read(version):
    with mock.patch.object(xla_plans, "driver"), mock.patch.object(xla_plans.loading, "load") as load:
        load.side_effect = lambda cubin, recipe, context: Function(1, recipe, 132 * recipe.persistent, {}, ())
        loaded = xla_plans.load(stored(f"xla-plan-{version}").read_bytes(), 0)
    assert load.call_args.args[0] == BINARY
    assert (loaded.grid, loaded.threads, loaded.shared_bytes) == ((4, 1, 1), 384, 1024)
    assert [(each.extents, each.strides_bytes) for each in loaded.tensor_maps] == [([192, 1], [128])]


def test_a_conformance_report(tmp_path):
    outcomes = [command.Outcome("atomics", 0, 0.5), command.Outcome("atomics", 1, 0.5, "the error", "the script")]
    report = tmp_path / "report.json"
    with mock.patch.object(command, "run", return_value=outcomes):
        main(["conformance", "--seed", "7", "--report", str(report), "--failures", str(tmp_path)])
    assert json.loads(report.read_text()) == json.loads(stored("conformance-report-1").read_text())
