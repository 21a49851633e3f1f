import re
import runpy
from pathlib import Path

import pytest

import cutile as ct
from tests.runtime.support import python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TESTED_ELSEWHERE = {"reference.md", "tutorial.md"}  # on every executor


def test_the_quickstart():
    done = python("examples/quickstart.py")
    assert done.stdout.count("matches NumPy") == 3, done.stderr


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page) and page.name not in TESTED_ELSEWHERE], ids=lambda page: page.name
)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    """A page may end in a fault, if it shows the report."""
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text(code_of(page))
    try:
        runpy.run_path(str(tmp_path / "page.py"))
    except ct.KernelFault as fault:
        assert str(fault).splitlines()[0] in page.read_text()


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
