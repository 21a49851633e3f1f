"""The science gallery, beside what a CuPy user would call. That is the implementation `torch` here."""
