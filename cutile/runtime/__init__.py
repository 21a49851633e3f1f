"""From Python arguments to a running kernel: array views, signatures, caches, streams and the CUDA driver."""
