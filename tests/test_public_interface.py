"""What is public is a promise, so nothing becomes public without a place in the manual."""

import importlib
import re
from pathlib import Path

import pytest

from tests.language import reference

ROOT = Path(__file__).parents[1]
SUBMODULES = ["compat", "compilation", "jax", "testing", "torch", "tune"]
PRIVATE_VARIABLES = {"CUTILE_PORTABLE_MMA", "CUTILE_VERIFY_IR"}


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_every_name_of_cutile_is_in_the_manual():
    operations = {entry.__name__ for topic in reference.TOPICS for entry in reference.entries(topic)}
    operations.update(name for topic in reference.TOPICS for name in re.findall(r"`(\w+)`", topic.__doc__))
    listed = set(re.findall(r"`@?(?:ct\.)?(\w+)[`(]", page("api.md")))
    assert set(importlib.import_module("cutile").__all__) - operations - listed - set(SUBMODULES) == set()


@pytest.mark.parametrize("name", SUBMODULES)
def test_a_submodule_has_exactly_the_names_that_the_manual_lists(name):
    (cell,) = re.findall(rf"^\| `cutile\.{name}` \|(.*?)\|", page("api.md"), re.MULTILINE)
    # The source is read, since importing cutile.torch would change this process for other tests.
    source = next(file for file in (ROOT / f"cutile/{name}.py", ROOT / f"cutile/{name}/__init__.py") if file.exists())
    (exported,) = re.findall(r"^__all__[^=]*= \[(.*?)\]", source.read_text(), re.MULTILINE | re.DOTALL)
    assert sorted(re.findall(r"\w+", exported)) == sorted(re.findall(r"`(\w+)`", cell))


def test_the_manual_lists_exactly_the_environment_variables_that_are_read():
    name = r"\w*(?:CUTILE|CUDA_TILE)_\w+"
    sources = [file for suffix in ("py", "pyx", "pxi") for file in ROOT.glob(f"cutile/**/*.{suffix}")]
    read = {found for file in sources for found in re.findall(f'"({name})"', file.read_text())}
    assert read - PRIVATE_VARIABLES == set(re.findall(f"`({name})`", page("installing.md")))


def test_the_readme_lists_every_page():
    rows = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(file.name for file in ROOT.glob("docs/*.md"))


def test_a_traceback_shows_each_error_under_its_name_in_the_manual():
    cutile = importlib.import_module("cutile")
    names = [name for name in cutile.__all__ if name.endswith("Error")]
    assert [getattr(cutile, name).__name__ for name in names] == names
    assert cutile.float32.__name__ == "float32"
