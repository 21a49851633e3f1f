"""Well-tuned kernels, which cutile must run as fast as its peers do."""
