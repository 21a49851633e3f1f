"""Every docstring's example runs, and the reference page is what the docstrings say."""

import doctest
import runpy
import textwrap

import numpy as np
import pytest

from cutile import language
from tests.language import reference
from tests.language.support import printed

DOCUMENTED_TOPICS = [topic for topic in reference.TOPICS if topic is not language.multicast]


def examples_of(entry):
    return doctest.DocTestParser().get_examples(entry.__doc__ or "")


def as_helper(entry):
    """A function that prints the entry's name, and then what its examples should show."""
    definitions, lines = "", [f"print('{entry.__name__}:')\n"]
    for example in examples_of(entry):
        if example.source.startswith("@"):  # a kernel cannot decorate, so this goes before the function
            definitions += example.source
            continue
        shows_value = example.want and not example.source.startswith("ct.print")
        lines.append(f"print(({example.source.rstrip()}))\n" if shows_value else example.source)
    return f"{definitions}def show_{entry.__name__}(vector, matrix):\n{textwrap.indent(''.join(lines), '    ')}"


@pytest.mark.parametrize("topics", [DOCUMENTED_TOPICS[i::3] for i in range(3)], ids=lambda topics: topics[0].__name__)
def test_examples_show_what_they_claim(run, topics, tmp_path, capfd):
    entries = [entry for topic in topics for entry in reference.entries(topic)]
    calls = "".join(
        f"    ct.store(vector, 0, ct.arange(8))\n"
        f"    ct.store(matrix, (0, 0), ct.arange(16).reshape((4, 4)))\n"
        f"    show_{entry.__name__}(vector, matrix)\n"
        for entry in entries
    )
    file = tmp_path / "examples.py"
    helpers = "".join(map(as_helper, entries))
    file.write_text(f"import cutile as ct\n{helpers}@ct.kernel\ndef kernel(vector, matrix):\n{calls}")

    run(runpy.run_path(str(file))["kernel"], (1,), np.zeros(8, np.int32), np.zeros((4, 4), np.int32))

    claimed = (f"{entry.__name__}:\n" + "".join(example.want for example in examples_of(entry)) for entry in entries)
    assert printed(capfd) == "".join(claimed)


def test_every_operation_has_an_example():
    assert [entry for topic in DOCUMENTED_TOPICS for entry in reference.entries(topic) if not examples_of(entry)] == []


def test_reference_page_is_current():
    assert reference.PAGE.read_text() == reference.render(), "run `python -m tests.language.reference`"
