"""`python -m cutile run` and `doctor`."""

import os
from unittest import mock

import pytest

import cutile as ct
from cutile.__main__ import main
from cutile.backends.cuda import nvrtc
from cutile.runtime import doctor, driver
from tests.runtime.support import python

SCRIPT = """\
import sys
import numpy as np
import cuda.tile as ct
from neighbour import VALUE

@ct.kernel
def fill(out):
    ct.store(out, (0,), ct.full((2,), VALUE, ct.int32))

if __name__ == "__main__":
    out = np.zeros(2, np.int32)
    ct.launch(0, (1,), fill, (out,))
    print(out, sys.argv[1:])
    sys.exit(3)
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "neighbour.py").write_text("VALUE = 7")
    (tmp_path / "program.py").write_text(SCRIPT)
    return tmp_path / "program.py"


def test_a_script_runs_unchanged_with_its_own_arguments(script):
    done = python("-m", "cutile", "run", script, "-m", "--help", "x")
    assert (done.stdout, done.stderr, done.returncode) == ("[7 7] ['-m', '--help', 'x']\n", "", 3)


def test_a_module_runs_unchanged(script):
    path = os.pathsep.join(filter(None, [str(script.parent), os.environ.get("PYTHONPATH")]))
    done = python("-m", "cutile", "run", "-m", "program", "-q", env=os.environ | {"PYTHONPATH": path})
    assert (done.stdout, done.returncode) == ("[7 7] ['-q']\n", 3)


@pytest.mark.parametrize(
    ("arguments", "message"), [(["run", "absent.py"], "no file 'absent.py'"), (["run"], "required"), ([], "required")]
)
def test_a_bad_command_gets_no_traceback(arguments, message):
    done = python("-m", "cutile", *arguments)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_doctor_without_a_gpu():
    done = python("-m", "cutile", "doctor", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    findings = dict(line.split(maxsplit=1) for line in done.stdout.splitlines())
    assert findings["driver"].endswith("kernels run on the CPU, on host arrays")
    assert "-bit vectors" in findings["CPU"] and "LLVM" in findings["CPU"]
    assert findings["NVRTC"] == "{}.{}".format(*nvrtc.version())
    assert findings["torch"][0].isdigit()
    assert done.returncode == 0


def test_the_doctor_lists_the_gpus(stand_in_driver, capsys):
    assert main(["doctor"]) == 0
    assert "driver    for CUDA 13.0\nGPU 0     Emulated sm_90, sm_90\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("driver_version", "nvrtc_version", "advice"),
    [
        (13000, ct.TileCompilerExecutionError("absent"), "not found; to compile for a GPU, pip install 'cutile[cu13]'"),
        (
            12080,
            [(13, 0)],
            "13.0 is too new for the driver; pip uninstall nvidia-cuda-nvrtc && pip install 'cutile[cu12]'",
        ),
    ],
)
def test_the_doctor_says_what_to_install(stand_in_driver, monkeypatch, capsys, driver_version, nvrtc_version, advice):
    driver.start()
    monkeypatch.setattr(driver, "start", lambda: driver_version)
    monkeypatch.setattr(doctor, "_version", {"nvidia-cuda-nvrtc": "13.0"}.get)
    monkeypatch.setattr(nvrtc, "version", mock.Mock(side_effect=nvrtc_version))
    assert main(["doctor"]) == 1
    assert f"PROBLEM: {advice}" in capsys.readouterr().out
