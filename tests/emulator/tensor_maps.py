"""The rules of cuTensorMapEncodeTiled, and the encoding that machine/tma.cpp reads."""

import struct

# By CUtensorMapDataType.
_ELEMENT_BYTES = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4]
_TFLOAT32, _TFLOAT32_FTZ, _FIRST_FLOAT = 11, 12, 6
_SWIZZLE_BYTES = [0, 32, 64, 128]
_MOST_AXES = 5


def encode(data_type, address, extents, stride_bytes, box, element_strides, interleave, swizzle, nan_fill):
    """Gives the map's 128 bytes, or raises ValueError with the rule that is broken. Axes are innermost first."""
    size, swizzle_bytes, rank = _ELEMENT_BYTES[data_type], _SWIZZLE_BYTES[swizzle], len(extents)
    rules = {
        "the rank is 1 to 5": 1 <= rank <= _MOST_AXES,
        "the address is a multiple of 16, and not null": address and address % 16 == 0,
        "extents are 1 to 2^32": all(1 <= extent <= 2**32 for extent in extents),
        "strides are multiples of 16 bytes, below 2^40": all(step % 16 == 0 and step < 2**40 for step in stride_bytes),
        "box extents are 1 to 256": all(1 <= extent <= 256 for extent in box),
        "a box row is a multiple of 16 bytes": all(extent * size % 16 == 0 for extent in box[:1]),
        "a box row fits in the swizzle": not swizzle_bytes or all(extent * size <= swizzle_bytes for extent in box[:1]),
        "only floats are filled with NaN": not nan_fill or data_type >= _FIRST_FLOAT,
        "the emulator has no interleaving and no element strides": not interleave and set(element_strides) <= {1},
    }
    for rule, holds in rules.items():
        if not holds:
            raise ValueError(f"{rule} (extents {extents}, strides {stride_bytes}, box {box}, {size}-byte elements)")
    ones = [1] * (_MOST_AXES - rank)
    fields = [address, *extents, *ones, size, *stride_bytes, *ones, *box, *ones, rank, swizzle_bytes]
    return struct.pack("11Q7I2H8x", *fields, data_type in (_TFLOAT32, _TFLOAT32_FTZ), nan_fill)
