"""The faster ways in which the result of a product reaches global memory."""
