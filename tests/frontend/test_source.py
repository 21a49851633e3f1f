"""Finding a function's text, refusing syntax, and saying where an error is."""

import doctest
import linecache
import runpy
import textwrap
import traceback

import pytest

import cutile as ct
from tests.frontend.support import INT, compile_call, ir_of, like_python, refused, results_of


def function_from(tmp_path, body):
    path = tmp_path / "module.py"
    path.write_text("import cutile as ct\ndef f(n):\n" + textwrap.indent(body, "    "), encoding="utf-8")
    return runpy.run_path(str(path))["f"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("a, *b = n", "Starred assignment"),
        ("n.x = 1", "dataclasses.replace"),
        ("(y := 1)", "':='"),
        ("del n", "'del'"),
        ("global g", "'global'"),
        ("def g():\n    nonlocal n", "'nonlocal'"),
        ("for i in range(n): pass\nelse: pass", "loop with 'else'"),
        ("while n: pass\nelse: pass", "loop with 'else'"),
        ("try: pass\nfinally: pass", "'try'"),
        ("match n:\n    case 1: pass", "'match'"),
        ("import math", "top of the module"),
        ("class C: pass", "frozen dataclass"),
        ("async def g(): pass", "Asynchronous"),
        ("print(end=[1])", "use a tuple"),
        ("{1}", "use a tuple"),
        ("{1: 2}", "Dict displays"),
        ("[i for i in (1,)]", "only comprehension"),
        ("max(i for i in (1,))", "only comprehension"),
        ("@ct.function\ndef g(): pass", "Decorators"),
        ("yield", "contextmanager"),
        ("f'{n!a}'", "use '!r'"),
        ("f'{n:{n}}'", "literal text"),
        ("raise ValueError()", "ct.static_exception"),
        ("ct.static_exception(ValueError())", "after 'raise'"),
    ],
)
def test_unsupported_syntax_is_refused_even_in_a_removed_branch(code, message, tmp_path):
    with pytest.raises(ct.TileSyntaxError, match=message) as caught:
        compile_call(function_from(tmp_path, "if False:\n" + textwrap.indent(code, "    ")))
    assert caught.value.loc.line >= 4


@like_python
def test_nothing_is_checked_after_a_return(n):
    """Nor does a docstring, or a string that is indented
less than its function, get in the way."""  # fmt: skip
    x: list[int]  # noqa: F842
    return n
    return [n]


@refused(ct.TileSyntaxError, "Undefined name 'lenght'; did you mean 'length'")
def test_an_unknown_name(n):
    length = n  # noqa: F841
    return lenght  # noqa: F821


@refused(ct.TileSyntaxError, "'x' is undefined here: it is read before it is assigned")
def test_an_unbound_local(n):
    x += 1  # noqa: F821, F841


@refused(ct.TileTypeError, "No such attribute 'arrange' for module 'cutile'; did you mean 'arange'")
def test_an_unknown_operation(n):
    ct.arrange(4)


def test_an_error_shows_the_inlined_calls_and_none_of_the_compiler(tmp_path):
    function = function_from(tmp_path, "g = lambda 幅: 1 + 幅.nope\nreturn 2 * g(n)\n")
    with pytest.raises(ct.TileTypeError) as caught:
        ir_of(function, INT)
    path = tmp_path / "module.py"
    assert str(caught.value).splitlines()[1:] == [
        f'  "{path}", line 4, col 16-19, in f:',
        "        return 2 * g(n)",
        "                   ^^^^",
        f'  "{path}", line 3, col 24-30, in <lambda>:',
        "        g = lambda 幅: 1 + 幅.nope",
        "                           ^^^^^^^",
    ]
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][-2:] == ["ir_of", "build_ir"]


def test_a_kernel_in_a_notebook_cell(monkeypatch):
    """IPython and Jupyter register each cell with `linecache`, in this way."""
    cell, name, namespace = "x = 1\ndef f(n):\n    return n + 41\n", "<ipython-input-1-abcdef>", {}
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
    exec(compile(cell, name, "exec"), namespace)
    assert results_of((namespace["f"],), [1]) == [[42]]


def test_a_kernel_in_a_doctest():
    text = """
    >>> def f(n):
    ...     return n + 41
    >>> results_of((f, lambda n: -n), [1])
    [[42.0], [-1.0]]
    """
    test = doctest.DocTestParser().get_doctest(text, {"results_of": results_of}, "example", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 2)


def test_a_function_without_source():
    namespace = {}
    exec("def f(n): pass", namespace)
    with pytest.raises(ct.TileSyntaxError, match=r"Cannot find the source of 'f'.*define it in a file"):
        ir_of(namespace["f"], INT)


def test_a_file_that_changed_after_it_was_imported(tmp_path):
    function = function_from(tmp_path, "return n")
    (tmp_path / "module.py").write_text("x = (\n")
    with pytest.raises(ct.TileSyntaxError, match="reload the module"):
        compile_call(function)


def test_long_sums_and_long_elif_chains(tmp_path):
    chain = "".join(f"elif k == {i}: n += {i}\n" for i in range(1, 500))
    function = function_from(tmp_path, f"k = 499\nif k == 0: pass\n{chain}return {' + '.join('n' * 600)}")
    assert results_of((function,), [1]) == [[600 * 500]]


def test_a_reloaded_file(tmp_path):
    assert results_of((function_from(tmp_path, "return n"),), [1]) == [[1]]
    assert results_of((function_from(tmp_path, "return n + 10"),), [1]) == [[11]]
