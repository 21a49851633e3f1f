"""Finding a function's text, refusing syntax, and saying where an error is."""

import ast
import doctest
import linecache
import runpy
import textwrap
import traceback

import numpy as np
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
        ("print(end=[1] * 2)", "use a tuple"),
        ("{1}", "use a tuple"),
        ("{1: 2}", "Dict displays"),
        ("[i for i in (1,)]", "only be a call's argument"),
        ("print({i for i in (1,)})", "only be a call's argument"),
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


def test_lambdas_on_one_line_that_give_constants():
    functions = lambda n: 2, lambda n: n, lambda n: 0.75, lambda n: -1, lambda n: (lambda: 3)(), lambda n: 2
    assert results_of(functions, [5]) == [[2], [5], [0.75], [-1], [3], [2]]


def test_a_function_without_source():
    namespace = {}
    exec("def f(n): pass", namespace)
    with pytest.raises(ct.TileSyntaxError, match=r"Cannot find the source of 'f'.*define it in a file"):
        ir_of(namespace["f"], INT)


@pytest.mark.parametrize(
    ("imported", "edited"),
    [
        ("return n + 1", "return n * 1"),
        ("return n + 1", "return n + 2"),
        ("return n + 1", "return n + 1 + 1"),
        ("return n + 1", "return n"),
        ("return n + 1", "return (n +"),
        ("return 10", "return 1."),
        ("return -n", "return  n"),
        ("return n < 1", "return n > 1"),
        ("return n and 1", "return n or  1"),
        ("return ct.sin(n)", "return ct.cos(n)"),
        ("n += 1\nreturn n", "pass\nreturn n"),
        ("n += 1\nn += 2", "n += 1"),
        ("if n:\n    n = 1\n    n += 1\nreturn n", "if n:\n    n = 1\nn += 1\nreturn n"),
        ("return (lambda a, b: a)(n, 1)", "return (lambda b, a: a)(n, 1)"),
        ("return ct.sum(n, a=0)", "return ct.sum(n, b=0)"),
        ("if True:\n    n = 1\nreturn n", "if False:\n    n = 1\nreturn n"),
        ("if n:\n    n = 1\nelse:\n    n = 2\nreturn n", "if n:\n    n = 1\n# else:\n    n = 2\nreturn n"),
        ("while n: n -= 1\nreturn n", "if    n: n -= 1\nreturn n"),
        ("for i in range(3):\n    n += 1\n\nreturn n", "for i in range(3):\n    n += 1\n    break\nreturn n"),
        ("for i in range(3):\n    if n: continue\nreturn i", "for i in range(3):\n    if n: break\nreturn i"),
    ],
)
def test_text_that_was_edited_after_import_is_refused(tmp_path, imported, edited):
    function = function_from(tmp_path, imported)
    (tmp_path / "module.py").write_text("import cutile as ct\ndef f(n):\n" + textwrap.indent(edited, "    "))
    with pytest.raises(ct.TileSyntaxError, match="reload the module"):
        compile_call(function)


def stored_by(kernel):
    out = np.zeros(1, np.int32)
    ct.launch(None, 1, kernel, (out,))
    return out[0]


def module_from(tmp_path, text):
    (tmp_path / "module.py").write_text("import cutile as ct\n" + textwrap.dedent(text))
    return runpy.run_path(str(tmp_path / "module.py"))


def test_a_kernel_and_its_helpers_keep_the_text_that_was_imported(tmp_path):
    text = "def one(): return 1\n@ct.kernel\ndef fill(out): ct.store(out, 0, one() + 10)\n"
    old = module_from(tmp_path, text)["fill"]
    new = module_from(tmp_path, text.replace("1", "2"))["fill"]
    (tmp_path / "module.py").unlink()
    assert (stored_by(old), stored_by(new)) == (11, 22)


def test_a_function_that_an_import_hook_has_instrumented(tmp_path):
    (path := tmp_path / "module.py").write_text("def f(n):\n    return n + 1\n")
    tree, namespace = ast.parse(path.read_text()), {"log": print}
    (statement,) = tree.body[0].body
    tree.body[0].body.insert(0, ast.copy_location(ast.Expr(ast.Call(ast.Name("log", ast.Load()), [], [])), statement))
    exec(compile(ast.fix_missing_locations(tree), str(path), "exec"), namespace)
    assert results_of((namespace["f"],), [1]) == [[2]]


def test_private_names_resolve_as_in_python(tmp_path):
    text = """
        __s, _A__s, _B__s = 100, 1, 2
        class _A:
            __t = 10
            @ct.kernel
            def fill(out):
                def __twice(__n): return 2 * __n
                ct.store(out, 0, __twice(__s) + _A.__t)
            class B:
                def make(self):
                    return ct.kernel(lambda out: ct.store(out, 0, __s))
    """
    cls = module_from(tmp_path, text)["_A"]
    assert (stored_by(cls.fill), stored_by(cls.B().make())) == (12, 2)


@pytest.mark.parametrize("start", ["\f", "  \f", "if True:\n\f  "])
def test_a_form_feed_may_start_a_line(tmp_path, start):
    function = module_from(tmp_path, f"\n{start}def fill(out): ct.store(out, 0, 3)\n")["fill"]
    assert stored_by(ct.kernel(function)) == 3


def test_long_sums_and_long_elif_chains(tmp_path):
    chain = "".join(f"elif k == {i}: n += {i}\n" for i in range(1, 500))
    function = function_from(tmp_path, f"k = 499\nif k == 0: pass\n{chain}return {' + '.join('n' * 600)}")
    assert results_of((function,), [1]) == [[600 * 500]]


def test_a_reloaded_file(tmp_path):
    assert results_of((function_from(tmp_path, "return n"),), [1]) == [[1]]
    assert results_of((function_from(tmp_path, "return n + 10"),), [1]) == [[11]]
