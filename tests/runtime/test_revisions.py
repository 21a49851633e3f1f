"""A launch computes what Python would now, and compiles again only when that may differ."""

import collections
import contextvars
import dataclasses
import functools
import gc
import importlib
import logging
import os
import threading
import types
import weakref
from os import getenv
from unittest import mock

import numpy as np
import pytest

import cutile as ct
from cutile.compiler import pipeline

SCALE = 2
VARIABLE = contextvars.ContextVar("variable", default=1)


def stored(kernel, *more, length=1):
    out = np.zeros(length)
    ct.launch(None, 1, kernel, (out, *more))
    return out[0]


def evaluating(function):
    """A kernel that stores what real Python makes of `function()`."""
    return ct.kernel(lambda out: ct.store(out, 0, ct.static_eval(function())))


@pytest.fixture
def compilations():
    with mock.patch.object(pipeline, "compile_tile", wraps=pipeline.compile_tile) as spy:
        yield spy


def test_every_variant_sees_a_changed_global(run, monkeypatch):
    kernel, even, ragged = ct.kernel(lambda out: ct.store(out, 0, SCALE)), np.zeros(16), np.zeros(17)
    run(kernel, 1, even)
    monkeypatch.setitem(globals(), "SCALE", 3)
    run(kernel, 1, ragged)
    run(kernel, 1, even)
    assert even[0] == ragged[0] == 3


def test_a_builtin_that_becomes_shadowed(monkeypatch):
    kernel = ct.kernel(lambda out: ct.store(out, 0, min(1, 2)))
    assert stored(kernel) == 1
    monkeypatch.setitem(globals(), "min", max)
    assert stored(kernel) == 2


def test_a_deleted_global_is_undefined(monkeypatch):
    kernel = ct.kernel(lambda out: ct.store(out, 0, SCALE))
    stored(kernel)
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(ct.TileSyntaxError, match="Undefined name 'SCALE'"):
        stored(kernel)


def test_a_helper_its_code_and_its_defaults():
    def helper(a=1, *, b=10):
        return a + b

    def other(a, *, b):
        return a - b

    kernel = ct.kernel(lambda out: ct.store(out, 0, helper()))
    found = [stored(kernel)]
    helper.__defaults__ = (2,)
    found.append(stored(kernel))
    helper.__kwdefaults__["b"] = 20
    found.append(stored(kernel))
    helper.__code__ = other.__code__
    found.append(stored(kernel))
    helper = lambda: 7  # noqa: E731
    assert [*found, stored(kernel)] == [11, 12, 22, -18, 7]


def test_attributes_of_modules_and_classes():
    class Base:
        width = 1

    class Derived(Base):
        pass

    config = types.ModuleType("config")
    config.cls = Derived
    kernel = ct.kernel(lambda out: ct.store(out, 0, config.cls.width))
    found = [stored(kernel)]
    for owner, name, value in (Base, "width", 2), (Derived, "width", 3), (config, "cls", Base):
        setattr(owner, name, value)
        found.append(stored(kernel))
    assert found == [1, 2, 3, 2]


@pytest.mark.parametrize("name", ["method", "attribute", "__call__", "__neg__"])
def test_the_class_of_a_dataclass_argument(name):
    @dataclasses.dataclass(frozen=True)
    class Record:
        attribute = 1
        method = __call__ = __neg__ = lambda self: 1

    kernel = ct.kernel(lambda out, r: ct.store(out, 0, r.method() + r.attribute + r() + -r))
    assert stored(kernel, Record()) == 4
    setattr(Record, name, 2 if name == "attribute" else lambda self: 2)
    assert stored(kernel, Record()) == 5


def test_a_class_attribute_does_not_pass_for_one_that_post_init_sets():
    @dataclasses.dataclass(frozen=True)
    class Shape:
        width: int
        area = 0

        def __post_init__(self):
            object.__setattr__(self, "area", self.width**2)

    with pytest.raises(ct.TileTypeError, match="make that a field or a property"):
        stored(ct.kernel(lambda out, shape: ct.store(out, 0, shape.area)), Shape(3))


def test_equal_constants_compile_once_and_others_do_not(compilations):
    @dataclasses.dataclass(frozen=True)
    class Config:
        sizes: tuple

    kernel, counts = ct.kernel(lambda out: ct.store(out, 0, config.sizes[0])), []
    for text in "0.0", "0.0", "-0.0", "nan", "nan", "0.0":
        config = Config((float(text),))
        assert repr(float(stored(kernel))) == text
        counts.append(compilations.call_count)
    assert counts == [1, 1, 2, 3, 3, 3]


def test_a_change_that_makes_an_argument_written():
    @ct.kernel
    def maybe_store(out):
        if stores:
            ct.store(out, 0, 1)

    stores, out = False, np.broadcast_to(np.zeros(1), 1)
    ct.launch(None, 1, maybe_store, (out,))
    stores = True
    with pytest.raises(ValueError, match="read-only"):
        ct.launch(None, 1, maybe_store, (out,))


def test_derived_and_hinted_kernels_share_what_was_read(caplog):
    kernel = ct.kernel(lambda out: ct.store(out, 0, value))
    hinted, derived, value = kernel.replace_hints(occupancy=2), kernel.derive("twin", kernel.build_ir), 1
    assert stored(hinted) == 1
    before = kernel.revision()
    value = 2
    assert kernel.revision() != before
    assert stored(derived) == 2
    value = 3
    with caplog.at_level(logging.INFO, "cutile"):
        assert stored(derived) == stored(hinted) == 3
    assert "kernel 'twin': variable 'value' changed" in caplog.text


class Layer:
    def triple(self):
        return 3 * self.inner.depth


class Lazy:
    def __init__(self):
        self.depth = 1

    def __getattr__(self, name):
        return types.SimpleNamespace(depth=self.depth)


class Scaled(dict):
    def __getitem__(self, key):
        return SCALE * super().__getitem__(key)


def cached_settings(cache, *names):
    get = cache((lambda name: Lazy()) if names else (lambda: Lazy()))
    return lambda: get(*names)


class Model(Layer):
    __slots__ = ("slot",)
    shared = 1

    def __init__(self):
        self.width, self.slot, self.step = 1, 1, 0
        self.options, self.sizes, self.table = {"tile": 1, "step": 0}, [1, [1]], np.ones(2)
        self.chained, self.inner = collections.ChainMap({"a": 1}), types.SimpleNamespace(depth=1)
        self.lazy, self.memo, self.made = Lazy(), {}, None
        self.large, self.scaled, self.local = np.ones(100_000), Scaled(a=1), threading.local()
        self.polynomial, self.event, self.local.depth = np.poly1d([1.0, 1.0]), threading.Event(), 1

    @property
    def settings(self):
        return self.inner

    @functools.cached_property
    def cached(self):
        return 1

    def made_once(self):
        self.made = self.made or types.SimpleNamespace(depth=1)
        return self.made

    @property
    def double(self):
        return 2 * self.width

    def triple(self):
        return super().triple()

    def __getitem__(self, index):
        return self.sizes[index]


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda m: lambda: m.width, "m.width = 2"),
        (lambda m: lambda: m.slot, "m.slot = 2"),
        (lambda m: lambda: m.shared, "m.shared = 2"),
        (lambda m: lambda: m.double, "m.width = 2"),
        (lambda m: lambda: m.triple(), "m.inner.depth = 2"),
        (lambda m: lambda: m.triple(), "m.triple = lambda: 0"),
        (lambda m: m.triple, "m.inner.depth = 2"),
        (lambda m: lambda: m[0], "m.sizes[0] = 2"),
        (lambda m: lambda: m.sizes[1][0], "m.sizes[1][0] = 2"),
        (lambda m: lambda: len(m.sizes), "m.sizes.append(2)"),
        (lambda m: lambda: m.options["tile"], "m.options['tile'] = 2"),
        (lambda m: lambda: m.options.get("other", 1), "m.options['other'] = 2"),
        (lambda m: lambda: len(m.options.keys()), "m.options['other'] = 2"),
        (lambda m: lambda: (m.options if m.width else {})["tile"], "m.options['tile'] = 2"),
        (lambda m: lambda: m.chained["a"], "m.chained['a'] = 2"),
        (lambda m: lambda: float(m.table[1]), "m.table[1] = 2"),
        (lambda m: lambda: float(m.table.sum()), "m.table[1] = 2"),
        (lambda m: lambda: getattr(m.inner, "other", 1), "m.inner.other = 2"),
        (lambda m: lambda: sum(each.width for each in (m, m)), "m.width = 2"),
        (lambda m: functools.partial(lambda a: a.width, m), "m.width = 2"),
        (lambda m: lambda: m.lazy.anything.depth, "m.lazy.depth = 2"),
        (lambda m: lambda: m.settings.depth, "m.inner.depth = 2"),
        (lambda m: lambda: m.cached, "m.cached = 2"),
        (lambda m: lambda: m.made_once().depth, "m.made.depth = 2"),
        (lambda m: lambda: m.memo.setdefault(m.width, 1), "m.memo[1] = 2"),
        (lambda m: lambda: float(m.large.sum()), "m.large[77] = 2"),
        (lambda m: lambda: m.scaled["a"], "patch.setitem(scope, 'SCALE', 5)"),
        (lambda m: lambda: sum(each.depth for each in [m.local]), "m.local.depth = 2"),
        (lambda m: lambda: float(m.polynomial(2)), "m.polynomial[0] = 2"),
        (lambda m: lambda: m.event.is_set(), "m.event.set()"),
        (lambda m: functools.partial(lambda values: sum(values), m.options.values()), "m.options['tile'] = 2"),
        (lambda m: functools.partial(lambda reference: reference().width, weakref.ref(m)), "m.width = 2"),
        (lambda m: lambda: VARIABLE.get(), "scope['VARIABLE'].set(2)"),
        (lambda m: lambda: globals()["SCALE"], "patch.setitem(scope, 'SCALE', 5)"),
        (lambda m: lambda: int(getenv("A_TILE", "1")), "patch.setenv('A_TILE', '2')"),
        (lambda m: lambda: SCALE * m.width, "patch.setitem(scope, 'SCALE', 5)"),
        (lambda m: lambda: int(os.environ.get("A_TILE", "1")), "patch.setenv('A_TILE', '2')"),
        (lambda m: lambda: int(os.getenv("A_TILE", "1")), "patch.setenv('A_TILE', '2')"),
    ],
)
def test_what_static_eval_reads(read, change, compilations, monkeypatch):
    model = Model()
    kernel = evaluating(function := read(model))
    before = stored(kernel)
    model.step += 1
    assert (stored(kernel), compilations.call_count) == (before, 1)
    exec(change, {"m": model, "patch": monkeypatch, "scope": globals()})
    assert stored(kernel) == function() != before


def test_getattr_finds_slots_and_the_attributes_of_classes(monkeypatch):
    model, names = Model(), ["slot", "shared"]
    kernel = evaluating(lambda: sum(getattr(model, name) for name in names))
    assert stored(kernel) == 2
    model.slot = 2
    assert stored(kernel) == 3
    monkeypatch.setattr(Model, "shared", 2)
    assert stored(kernel) == 4


@pytest.mark.parametrize("names", [(), ("small",)])
@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(4)])
def test_settings_that_a_cached_function_made(cache, names):
    settings = cached_settings(cache, *names)
    kernel = evaluating(lambda: settings().depth)
    stored(kernel)
    settings().depth = 2
    assert stored(kernel) == 2


def test_a_module_that_static_eval_is_the_first_to_import(tmp_path, monkeypatch):
    (tmp_path / "late").mkdir()
    (tmp_path / "late" / "__init__.py").write_text("def width():\n    from .sizes import WIDTH\n    return WIDTH\n")
    (tmp_path / "late" / "sizes.py").write_text("WIDTH = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    kernel = evaluating((package := importlib.import_module("late")).width)
    stored(kernel)
    package.sizes.WIDTH = 2
    assert stored(kernel) == 2


def test_an_array_that_is_only_measured_may_change_freely(compilations):
    class Owner:
        table = np.ones((3, 2))

        def size(self):
            return len(self.table) * self.table.shape[1]

    kernel = evaluating(Owner().size)
    for Owner.table[0] in range(3):
        assert stored(kernel) == 6
    assert compilations.call_count == 1


def test_another_item_of_a_dict_may_change_freely(compilations):
    options = {"tile": 4, "step": 0}
    kernel = ct.kernel(lambda out: ct.store(out, 0, ct.static_eval(options["tile"] + options.get("more", 0))))
    for options["step"] in range(3):
        assert stored(kernel) == 4
    assert compilations.call_count == 1


def test_static_iter_sees_a_list_grow():
    @ct.kernel
    def total(out):
        ct.store(out, 0, 0)
        for weight in ct.static_iter(weights):
            ct.atomic_add(out, 0, weight)

    weights = [1.0]
    stored(total)
    weights.append(2.0)
    assert stored(total) == 3


def test_what_static_eval_changes_is_no_input():
    log = []
    kernel = evaluating(lambda: log.append(1) or 1)
    for length in 1, 16, 1, 16:
        stored(kernel, length=length)
    assert len(log) == 2


def test_a_cached_function_that_is_cleared():
    width = 1
    kernel = evaluating(cached := functools.cache(lambda: width))
    stored(kernel)
    width = 2
    cached.cache_clear()
    assert stored(kernel) == 2


def test_a_mock_which_has_every_attribute():
    function = mock.Mock(return_value=1)
    kernel = evaluating(lambda: function() + len(str(function.__class__.__name__)))
    assert (stored(kernel), stored(kernel), function.call_count) == (5, 5, 1)


def test_a_module_of_pytorch(compilations):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(collections.OrderedDict(first=torch.nn.Linear(2, 3)))
    kernel = evaluating(lambda: model.first.weight.size(0) + model.first.bias.shape[0] + model.training)
    assert stored(kernel) == 7
    model.first.weight.detach().zero_()
    assert (stored(kernel), compilations.call_count) == (7, 1)
    model.eval()
    assert stored(kernel) == 6
    model.first = torch.nn.Linear(2, 4)
    assert stored(kernel) == 8
    scale = torch.ones(())
    assert stored(kernel := evaluating(lambda: scale.item())) == 1
    scale += 1
    assert stored(kernel) == 2
    scale.data.add_(1)
    assert stored(kernel) == 3
    assert stored(kernel := evaluating(lambda: len(model) + model[0].in_features)) == 3
    model[0].in_features = 3
    assert stored(kernel) == 4
    model.append(torch.nn.ReLU())
    assert stored(kernel) == 5


def test_a_setting_of_pytorch():
    torch = pytest.importorskip("torch")
    assert stored(kernel := evaluating(lambda: int(torch.is_grad_enabled()))) == 1
    with torch.no_grad():
        assert stored(kernel) == 0
    assert stored(kernel := evaluating(lambda: torch.get_default_dtype().itemsize)) == 4
    torch.set_default_dtype(torch.float64)
    try:
        assert stored(kernel) == 8
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_kernel_that_closes_over_its_owner_is_freed():
    def make():
        model = Model()
        model.kernel = ct.kernel(lambda out: ct.store(out, 0, ct.static_eval(model.sizes[0] + model.triple())))
        stored(model.kernel)
        return weakref.ref(model)

    reference = make()
    gc.collect()
    assert reference() is None


def test_a_kernel_does_not_keep_an_object_that_it_once_read():
    model = Model()
    kernel, reference = ct.kernel(lambda out: ct.store(out, 0, ct.static_eval(model.double))), weakref.ref(model)
    stored(kernel)
    model = None
    gc.collect()
    assert reference() is None
