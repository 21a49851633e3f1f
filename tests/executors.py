"""The places where a test's kernel can run."""

import cutile as ct


class Cpu:
    name = "cpu"

    def __call__(self, kernel, grid, *args):
        ct.launch(None, grid, kernel, args)


def available():
    return ["cpu"]


def named(name):
    return {"cpu": Cpu}[name]()
