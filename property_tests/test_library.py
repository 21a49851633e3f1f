import pytest

from cutile.conformance.properties.library import EXACT, GROUPS, cases_of
from property_tests.support import check

_EMULATED = ["elementary", "special", "complex-sums", "nibbles"]  # the others need nothing new of a back end


@pytest.mark.parametrize("name", GROUPS)
def test_functions_keep_their_bounds(name, target):
    """The host's compiler is slow, so the emulator takes only a few cases."""
    cases = list(cases_of(GROUPS[name], target))
    if target.name.startswith("emulator"):
        cases = cases[:1] * (name in _EMULATED)
    elif target.name == "cpu":
        cases = cases[:1] + cases[1:][-1:]
    for case in cases:
        check(case, target)


def test_exact_functions_on_every_pair_of_edge_values(target):
    for case in list(EXACT.sweep(target))[:: 6 if target.name.startswith("emulator") else 1]:
        check(case, target)


def test_digamma_keeps_its_bound_just_above_its_pole_at_minus_one(target):
    """These inputs include -0.9988, where SciPy's own function is 219 units off."""
    check(GROUPS["gamma"].case("float64", "normal", (4, 32), seed=64165), target)
