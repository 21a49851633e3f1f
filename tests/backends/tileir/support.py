"""Checks a kernel against the conformance suite's model, on arrays of small integers."""

from cutile.conformance import Case
from cutile.conformance.views import dense_view
from property_tests.support import target_of


def check_against_model(run, kernel, grid=(1,), hints=None, **arguments):
    """An argument is a number, or an array's dtype and shape."""
    for seed, (name, argument) in enumerate(arguments.items()):
        if isinstance(argument, tuple):
            arguments[name] = dense_view(*argument, range(50), seed, writable=True)
    Case.of(kernel, grid, arguments, hints or {}).check(target_of(run))
