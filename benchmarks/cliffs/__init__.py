"""The cliff finder: the same work spelled in many ways. `python -m benchmarks.cliffs --help` says how to run it."""
