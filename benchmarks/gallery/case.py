"""What the gallery's cases have in common."""

from benchmarks.case import Case


def gallery_case(work, outputs, in_cutile, in_triton, in_torch, expected=None, **options):
    """The call in torch gives the right answer, unless `expected` does."""
    return Case(
        work, outputs, expected or in_torch, in_cutile, in_triton, [in_torch], checks_torch=not expected, **options
    )
