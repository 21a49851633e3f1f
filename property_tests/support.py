"""The conformance suite's targets and checks, for the executors of the tests."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, settings

import cutile as ct
from cutile.conformance.shrinking import shrink
from cutile.conformance.suite import PROPERTIES
from cutile.conformance.target import GPU_RESIDENT_BLOCKS, Target
from cutile.testing import values
from tests import executors

_SHRINKING_SECONDS = float(os.environ.get("SHRINKING_SECONDS", "20"))


def target_for(name, with_nvrtc=False):
    run = executors.named(name, with_nvrtc)
    capability = run.capability or (9, 0)
    return Target(
        name,
        ct,
        run,
        f"from property_tests.support import target_for\n\ntarget = target_for({name!r})",
        values.ALL if capability >= (8, 9) else values.ARITHMETIC,
        is_hopper_or_later=capability >= (9, 0),
        resident_blocks=GPU_RESIDENT_BLOCKS if name in ("gpu", "tileir") else Target.resident_blocks,
    )


def target_of(run):
    return target_for("emulator-sm{}{}".format(*run.capability) if run.name == "emulator" else run.name)


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # the suite has its own shrinker, which needs fewer compilations
    )


def check(case, target):
    try:
        case.check(target)
    except Exception as failure:
        case, smallest = shrink(case, failure, target, _SHRINKING_SECONDS)
        pytest.fail(case.script(target, f"{type(smallest).__name__}: {smallest}"), pytrace=False)


def check_examples(name, target, *, on_cpu, compiled):
    """A case costs many times more where C++ has to be compiled for it."""

    @quick(on_cpu if target.name == "cpu" else compiled)
    @given(PROPERTIES[name].cases(target))
    def holds(case):
        check(case, target)

    holds()
