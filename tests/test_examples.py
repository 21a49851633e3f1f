import re
import runpy
from pathlib import Path

import pytest

from tests.runtime.support import python

ROOT = Path(__file__).parents[1]


def test_the_quickstart():
    done = python("examples/quickstart.py")
    assert done.stdout.count("matches NumPy") == 3, done.stderr


@pytest.mark.parametrize("page", ["README.md", "docs/arrays.md", "docs/exporting.md"])
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    Path("page.py").write_text("\n".join(blocks))
    runpy.run_path(str(tmp_path / "page.py"))


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
