"""Holds the package against the public names and signatures of cuda-tile 1.9."""

import dataclasses
import enum
import functools
import importlib
import inspect
import re

import pytest

import cutile as ct
from cutile import compat
from cutile.language.views import RawArrayMemory
from tests.language.reference import plain_signature
from tests.language.support import table

API = table("api")

# Keywords that we add to NVIDIA's signatures, and defaults that we give to its required ones.
ADDITIONS = {
    r"atomic_\w+": ["mask=None, "],
    r"(TiledView\.)?(load|store)": ["offset=None, "],
    "arange": ["=int32"],
    "sum|prod": ["dtype=None, "],
    "Tile.astype": [", copy=True"],
    "Tile.reshape": [", *extents"],
    "Tile.transpose": [", *axes"],
    "compilation.ScalarConstraint": [", *, is_double=False"],
    "kernel": [", backend=None"],
    "compilation.KernelSignature.from_kernel_args": [", all_facts=False"],
    "compilation.ArrayConstraint": [", non_empty=False", ", offsets_fit_int32=False", ", wide_axes=()"],
}


def find(name):
    first, *rest = name.split(".")
    if first == "RawArrayMemory":
        root = RawArrayMemory
    elif first == "jax":  # the one submodule that must be imported by name
        root = importlib.import_module("cutile.jax")
    else:
        root = getattr(ct, first)
    return functools.reduce(getattr, rest, root)


def signature_without_additions(name):
    text = plain_signature(find(name))
    for pattern, additions in ADDITIONS.items():
        for addition in additions if re.fullmatch(pattern, name) else ():
            text = text.replace(addition, "")
    return text


def mismatch(name, recorded):
    """What we have instead of what was recorded, if the two differ."""
    kind = recorded.split("(")[0].split(" ")[0]
    if kind == "field":
        owner, _, field = name.rpartition(".")
        return None if field in [f.name for f in dataclasses.fields(find(owner))] else "no such field"
    if kind == "property":
        owner, _, member = name.rpartition(".")
        return None if hasattr(find(owner), member) or member in find(owner).__annotations__ else "no such property"
    ours = find(name)
    if name.startswith("Tile.__"):  # Python alone calls these, by position
        return None if callable(ours) else ours
    described = {
        "": lambda: signature_without_additions(name),
        "class": lambda: (
            "class" * inspect.isclass(ours) + (signature_without_additions(name) if "(" in recorded else "")
        ),
        "enum": lambda: "enum" * issubclass(ours, enum.Enum),
        "=": lambda: f"= {ours.value!r}",
        "dtype": lambda: f"dtype bitwidth={ours.bitwidth}",
        "exception": lambda: recorded * (ours.__mro__[:-3] == tuple(map(compat.ERRORS.get, recorded.split()[1:-2:2]))),
        "module": lambda: "module" * inspect.ismodule(ours),
        "type": lambda: "type alias",
    }[kind]()
    return None if described == recorded else described


@pytest.mark.parametrize("package", ["", "compilation", "tune", "jax"], ids=lambda package: package or "cutile")
def test_every_name_exists_with_its_signature(package):
    def package_of(name):
        return first if API.get(first := name.split(".")[0]) == "module" else ""

    found = {name: mismatch(name, recorded) for name, recorded in API.items() if package_of(name) == package}
    assert {name: ours for name, ours in found.items() if ours} == {}


def test_all_lists_the_public_names():
    recorded = {name for name, kind in API.items() if "." not in name and kind != "module"}
    assert recorded - set(ct.__all__) == {"RawArrayMemory"}
    assert [name for name in ct.__all__ if not hasattr(ct, name)] == []


def test_operations_refuse_the_host():
    for call in (lambda: ct.bid(0), lambda: ct.add(1, 2), lambda: ct.zeros(4, ct.int32), lambda: ct.Slice(0, 4)):
        with pytest.raises(RuntimeError, match="Tile functions can only be called from tile code"):
            call()
    for call in (lambda: ct.wrapping_add(1, 2), lambda: ct.foreign_pointer_dtype(int), lambda: ct.int32(1)):
        with pytest.raises(TypeError):
            call()


def test_some_operations_work_on_the_host():
    assert [ct.cdiv(7, 2), ct.cdiv(-7, 2), ct.cdiv(8, 2)] == [4, -3, 4]
    assert list(map(ct.next_power_of_2, (-3, 0, 1, 2, 3, 1024, 1025))) == [1, 1, 1, 2, 4, 1024, 2048]
    assert ct.foreign_pointer_dtype(ct.int8) is ct.foreign_pointer_dtype(ct.int8)
    with pytest.raises(TypeError):
        ct.foreign_pointer_dtype(ct.foreign_pointer_dtype(ct.int8))
    with pytest.raises(ct.TileUnsupportedFeatureError, match="multicast"):
        ct.multicast_array_from_torch_symmetric_memory(None, "world")
