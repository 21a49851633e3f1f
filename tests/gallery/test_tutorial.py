import re
import runpy
from pathlib import Path
from unittest import mock

import cutile as ct

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial_runs_and_shows_what_inspect_decides(run, tmp_path, capsys):
    """The script checks its own results."""
    real_launch, text, script = ct.launch, PAGE.read_text(), tmp_path / "tutorial.py"

    def launch(stream, grid, kernel, args):
        with mock.patch.object(ct, "launch", real_launch):
            run(kernel, grid, *args)

    script.write_text("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)))
    with mock.patch.object(ct, "launch", launch):
        runpy.run_path(str(script))

    def decisions(report):
        return re.findall(r"^    (?:load|store|product|loop): .*", report, re.MULTILINE)

    assert decisions(capsys.readouterr().out) == decisions(text) != []
