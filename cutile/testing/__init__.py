"""Property-based tests and timings of your own kernels. It needs Hypothesis: `pip install 'cutile[testing]'`."""

try:
    from cutile.testing.checking import check_kernel
    from cutile.testing.inputs import Input
    from cutile.testing.strategies import arrays, dtypes, shapes
    from cutile.testing.timing import Timing, benchmark
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: pip install 'cutile[testing]'", name=error.name) from None

__all__ = ["Input", "Timing", "arrays", "benchmark", "check_kernel", "dtypes", "shapes"]
