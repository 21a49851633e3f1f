"""Short ways to write signatures by hand."""

from cutile.base.constraints import ArrayConstraint
from cutile.base.dtypes import int32
from cutile.base.signature import CallingConvention, KernelSignature


def array(dtype, ndim=1, **facts):
    """By default its last stride is 1, the others are not negative, and it overlaps nothing."""
    defaults = {
        "index_dtype": int32,
        "stride_lower_bound_incl": 0,
        "alias_groups": (),
        "may_alias_internally": False,
        "stride_constant": [1 if axis == ndim - 1 else None for axis in range(ndim)],
    }
    return ArrayConstraint(dtype, ndim, **defaults | facts)


def signature(*parameters, version=3, symbol=None):
    return KernelSignature(parameters, CallingConvention.from_code(f"t{version}"), symbol)
