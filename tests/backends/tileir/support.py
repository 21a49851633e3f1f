"""Checks a kernel against the conformance suite's model, on arrays of small integers."""

from cutile.conformance import Case
from cutile.conformance.views import dense_view
from property_tests.support import target_of


def check_against_model(run, kernel, **arguments):
    """In one block. An argument is a `View`, or a dense array's dtype and shape."""
    for seed, (name, argument) in enumerate(arguments.items()):
        if isinstance(argument, tuple):
            arguments[name] = dense_view(*argument, range(50), seed, writable=True)
    Case.of(kernel, (1,), arguments).check(target_of(run))
