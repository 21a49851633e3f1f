"""A child can launch, whatever another thread was doing when it was forked. Each case has a process of its own."""

import textwrap

from tests.runtime.support import python

PRELUDE = """
import os, signal, threading, time
import numpy as np
import cutile as ct

def stored(kernel):
    ct.launch(None, 1, kernel, (out := np.zeros(1),))
    return out[0]

def fork_and_launch(kernel):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if stored(kernel) == 1 else 1)
    return child

def report(children):
    print({os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children})
"""


def exit_codes(tmp_path, code):
    (script := tmp_path / "forking.py").write_text(PRELUDE + textwrap.dedent(code))
    done = python("-W", "ignore", script, timeout=120)
    return done.stdout.strip() + done.stderr


def test_while_the_same_kernel_compiles(tmp_path):
    code = """
        parent, compiling, forked = os.getpid(), threading.Event(), threading.Event()

        def pause():
            compiling.set()
            return os.getpid() != parent or forked.wait()

        kernel = ct.kernel(lambda out: ct.store(out, 0, ct.static_eval(pause())))
        threading.Thread(target=stored, args=(kernel,)).start()
        compiling.wait()
        child = fork_and_launch(kernel)
        forked.set()
        report([child])
    """
    assert exit_codes(tmp_path, code) == "{0}"


def test_while_the_first_launch_imports_the_compiler(tmp_path):
    code = """
        kernel = ct.kernel(lambda out: ct.store(out, 0, 1))
        (thread := threading.Thread(target=stored, args=(kernel,))).start()
        children = []
        while thread.is_alive() and len(children) < 6:
            time.sleep(0.003)
            children.append(fork_and_launch(kernel))
        report(children)
    """
    assert exit_codes(tmp_path, code) == "{0}"
