"""The gallery beside the same algorithms in Triton. `python -m benchmarks.gallery.run --help` says how to run it."""
