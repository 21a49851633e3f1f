"""Kernels as they are ported from Triton and from `torch.compile`, and kernels that arithmetic bounds."""
