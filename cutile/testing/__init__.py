"""Property-based tests for your own kernels. It needs Hypothesis: `pip install 'cutile[testing]'`."""

try:
    from cutile.testing.checking import check_kernel
    from cutile.testing.strategies import arrays, dtypes, shapes
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: pip install 'cutile[testing]'", name=error.name) from None

__all__ = ["arrays", "check_kernel", "dtypes", "shapes"]
