"""What the model can say about a kernel, other than its results."""


class Refused(Exception):
    """The language forbids the kernel. `error` names the class that an implementation must raise."""

    def __init__(self, reason: str, error: str = "TileTypeError") -> None:
        super().__init__(reason)
        self.error = error


class Undefined(Exception):
    """The language allows the kernel more than one result, so it proves nothing."""
