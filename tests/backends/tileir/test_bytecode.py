import pytest

from cutile.backends.tileir import BytecodeVersion, disassemble
from cutile.backends.tileir.bytecode import FunctionWriter, Module, varint, zigzag
from cutile.base.errors import TileUnsupportedFeatureError


def test_numbers():
    assert [varint(n).hex() for n in (0, 127, 128, 2**64 - 1)] == ["00", "7f", "8001", "ff" * 9 + "01"]
    assert [zigzag(n).hex() for n in (0, -1, 1, -64, 64)] == ["00", "01", "02", "7f", "8001"]


@pytest.mark.parametrize("version", BytecodeVersion)
def test_a_small_file_reads_back(version):
    module = Module(version)
    out, word = FunctionWriter(module), module.type("i32")
    with out.region([module.type("tile", element=module.type("ptr", pointee=word), shape=())]) as body:
        (seven,) = out.emit("constant", result=module.type("tile", element=word, shape=()), value=b"\7\0\0\0")
        out.emit("store_ptr_tko", token_out=module.type("token"), order="weak", destination=0, value=seven)
        out.emit("return", results=(), values=())
    hints = module.attribute("dictionary", value={"occupancy": module.attribute("integer", type=word, value=2)})
    module.add_kernel("put", body, {"sm_100": hints}, location=0)
    assert disassemble(module.finish()).splitlines() == [
        "entry @put(%arg0: tile<ptr<i32>>) optimization_hints=<sm_100 = {occupancy = 2}> {",
        "  %cst_7_i32 = constant <i32: 7> : tile<i32>",
        "  %0 = store_ptr_tko weak %arg0, %cst_7_i32 : tile<ptr<i32>>, tile<i32> -> token",
        "  return",
        "}",
    ]


def test_a_region_gives_its_numbers_back():
    out = FunctionWriter(Module(BytecodeVersion.V_13_5))
    with out.region([0] * 10):
        with out.region([0, 0]) as body:
            assert list(body.arguments) == [10, 11]
            assert list(out.emit("iota", result=0)) == [12]
        assert list(out.emit("loop", results=[0], initial=[3], regions=[body])) == [10]


def test_an_old_version_refuses_new_ops_and_new_choices():
    module = Module(BytecodeVersion.V_13_1)
    assert module.encode("ops", "exp", {"result": 1, "rounding": "full", "source": 2}) == bytes([23, 1, 2])
    with pytest.raises(TileUnsupportedFeatureError, match=r"`exp` with `approx` needs Tile IR 13\.3 or later"):
        module.encode("ops", "exp", {"result": 1, "rounding": "approx", "source": 2})
    with pytest.raises(TileUnsupportedFeatureError, match=r"`atan2` needs Tile IR 13\.2 or later, but .* is 13\.1"):
        module.encode("ops", "atan2", {})
