"""A Llama-style language model, written once as forward kernels. Every gradient is derived."""
