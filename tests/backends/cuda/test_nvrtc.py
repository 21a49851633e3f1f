from unittest import mock

import pytest
from cuda.pathfinder import DynamicLibNotFoundError

from cutile.backends.cuda import nvrtc
from cutile.base.errors import TileCompilerExecutionError, TileUnsupportedFeatureError

PRODUCT_AND_SUM = 'extern "C" __global__ void kernel(float* x) { x[0] = x[1] * x[2] + x[3]; }'

SPILLING = """extern "C" __global__ void __launch_bounds__(1024, 2) kernel(volatile float* x) {
  float held[64];
  _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = x[i];
  _Pragma("unroll") for (int i = 0; i < 64; i++) x[i] = held[63 - i];
}"""


def test_a_binary_and_its_report():
    binary = nvrtc.compile_source(PRODUCT_AND_SUM, "sm_90a")
    assert binary.cubin.startswith(b"\x7fELF")
    assert ".target sm_90a" in binary.ptx
    assert "fma" not in binary.ptx
    assert ".loc" not in binary.ptx
    assert 0 < binary.registers < 32
    assert (binary.spill_bytes, binary.stack_bytes, binary.performance_warnings) == (0, 0, [])


def test_spills_are_counted():
    binary = nvrtc.compile_source(SPILLING, "sm_80")
    assert binary.registers == 32
    assert binary.stack_bytes >= binary.spill_bytes > 0


def test_an_ignored_setmaxnreg_is_a_performance_warning():
    source = 'extern "C" __global__ void kernel() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }'
    (warning,) = nvrtc.compile_source(source, "sm_90a").performance_warnings
    assert "setmaxnreg" in warning


def test_line_information_is_optional():
    assert ".loc" in nvrtc.compile_source(PRODUCT_AND_SUM, "sm_80", line_info=True).ptx


def test_rejected_code():
    with pytest.raises(TileCompilerExecutionError, match='identifier "y" is undefined') as raised:
        nvrtc.compile_source(PRODUCT_AND_SUM.replace("x[3]", "y"), "sm_80")
    assert "--fmad=false" in raised.value.compiler_flags
    assert raised.value.compiler_version == "{}.{}".format(*nvrtc.version())


def test_an_architecture_that_nvrtc_lacks():
    with pytest.raises(TileUnsupportedFeatureError, match=r"cannot compile for sm_990, only for .*sm_90"):
        nvrtc.compile_source(PRODUCT_AND_SUM, "sm_990")


def test_missing_nvrtc_says_what_to_install():
    nvrtc.version.cache_clear()
    missing = mock.patch.object(nvrtc.nvrtc, "nvrtcVersion", side_effect=DynamicLibNotFoundError("nvrtc"))
    with missing, pytest.raises(TileCompilerExecutionError, match=r"pip install 'cutile\[cu13\]'"):
        nvrtc.compile_source(PRODUCT_AND_SUM, "sm_80")


@pytest.mark.parametrize(("option", "since"), [("--minimal", (12, 4)), ("--no-cache", (12, 9))])
def test_an_older_nvrtc_gets_no_option_that_it_lacks(monkeypatch, option, since):
    for version in (12, 1), since:
        monkeypatch.setattr(nvrtc, "version", lambda version=version: version)
        assert (option in nvrtc.options("sm_80")) == (version == since)
