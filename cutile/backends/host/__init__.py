"""What the two back ends for host arrays share: the compiled one and the interpreter."""
