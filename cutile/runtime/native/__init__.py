"""The warm launch path: one Cython module, `warm`, whose parts are the `.pxi` files beside it."""
