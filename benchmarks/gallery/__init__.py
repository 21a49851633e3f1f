"""The kernels of examples/gallery, beside the same algorithms in Triton."""
