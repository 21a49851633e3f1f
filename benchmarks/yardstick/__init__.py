"""The same kernels under cutile and its peers. `python -m benchmarks.yardstick.run --help` says how to run them."""
