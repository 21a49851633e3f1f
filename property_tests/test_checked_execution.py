"""Checked execution is silent on generated programs, and speaks up when an edit has made one undefined."""

import dataclasses
import re
from unittest import mock

import pytest
from hypothesis import assume, given

import cutile as ct
from cutile.conformance import Mismatch
from cutile.conformance.model import absence, memory
from cutile.conformance.model.verdicts import Undefined
from cutile.conformance.suite import PROPERTIES
from property_tests.support import check_examples, quick, target_for

CPU = target_for("cpu")


def edited(case, pattern, replacement):
    return dataclasses.replace(case, source=re.sub(pattern, replacement, case.source))


def fault_in(case):
    with ct.checked_execution(), pytest.raises(ct.KernelFault) as caught:
        case.launched(CPU)
    return caught.value


@pytest.mark.parametrize("name", ["programs", "accesses", "synchronisation"])
def test_defined_programs_raise_nothing(name):
    with ct.checked_execution():
        check_examples(name, CPU, on_cpu=20, compiled=0)


@quick(20)
@given(PROPERTIES["accesses"].cases(CPU) | PROPERTIES["programs"].cases(CPU))
def test_padding_that_changes_a_result_is_reported(case):
    undetermined = edited(case, r"PaddingMode\.ZERO", "PaddingMode.UNDETERMINED")
    assume(not re.search(r"\b(for|while) ", case.source))  # the model knows only some accumulators
    try:
        with mock.patch.object(absence, "require_present"):
            with mock.patch.dict(memory.PADDING, UNDETERMINED=0):
                with_zeros = undetermined.modelled()
            case.judge({}, with_zeros, undetermined.modelled())
    except Undefined:
        assume(False)
    except Mismatch:
        assert fault_in(undetermined).kind == "padding"
    else:
        assume(False)


@quick(20)
@given(PROPERTIES["accesses"].cases(CPU))
def test_blocks_that_share_their_outputs_race(case):
    assume(case.grid != (1,))
    assert fault_in(edited(case, r"\n    b = .*", "\n    b = ct.bid(0) * 0")).kind == "race"


@quick(20)
@given(PROPERTIES["accesses"].cases(CPU))
def test_a_ragged_copy_needs_its_bounds_checks(case):
    copy = edited(case, r"(?s)(\n    ct\.store\(.*?)\)\n.*", r"\1, check_bounds=False)\n")
    try:
        copy.modelled()
    except Undefined:
        assert fault_in(copy).kind == "bounds"
    else:
        with ct.checked_execution():
            copy.check(CPU)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [("ACQUIRE|ACQ_REL", "RELAXED"), ("RELEASE|ACQ_REL", "RELAXED"), ("DEVICE|SYS", "BLOCK")],
)
@quick(8)
@given(case=PROPERTIES["synchronisation"].cases(CPU))
def test_a_weakened_lock_races(case, pattern, replacement):
    assert fault_in(edited(case, pattern, replacement)).kind == "race"
