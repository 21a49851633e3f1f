# The one form that every array takes, whichever library it came from.

cdef enum:
    MAX_RANK = 32  # so that a set of axes is a 32-bit mask
    VECTOR_BYTES = 16  # the widest access, and the alignment that TMA needs
    NULL_PAGE_BYTES = 4096
    LOW_ADDRESS_BITS = 33  # the GPU's memory lies above 8 GiB, and nearly all the host's

    # A view's device is a GPU's ordinal, or:
    HOST = -1
    ANY_GPU = -2  # managed memory, and empty arrays
    UNLOCATED = -3  # only the driver knows

    # A view's flags:
    READ_ONLY = 1
    BROADCAST = 2
    EMPTY = 4
    HAS_STREAM = 8


cdef struct View:
    uint64_t address
    uint64_t low  # the bytes from `low` up to `high` hold every element
    uint64_t high
    uint64_t stream  # the producer's
    int dtype  # a position in DTYPES
    int ndim
    int device
    int flags
    int argument  # counts the arrays and lists among a launch's arguments
    int item  # the position in a list, or -1
    int64_t shape[MAX_RANK]
    int64_t strides[MAX_RANK]  # in elements


cdef tuple DTYPES = tuple(dtypes.OF_ARRAYS.values())
cdef int _bitwidths[64]
cdef int _alignments[64]  # in bytes
for _number, _dtype in enumerate(DTYPES):
    _bitwidths[_number] = _dtype.bitwidth
    _alignments[_number] = dtypes.real_dtype(_dtype).size_bytes


cdef inline int element_bits(View* view) noexcept:
    return _bitwidths[view.dtype]


cdef inline int64_t vector_elements(View* view) noexcept:
    return 8 * VECTOR_BYTES >> count_trailing_zeros(element_bits(view))


cdef inline int64_t checked_product(int64_t a, int64_t b) except? -1:
    cdef int64_t product
    if multiply_overflows(a, b, &product) or product == INT64_MIN:
        raise ValueError("its shape and strides reach beyond any address space")
    return product


cdef inline int set_rank(View* view, Py_ssize_t ndim) except -1:
    if not 0 <= ndim <= MAX_RANK:
        raise ValueError(f"it has {ndim} axes, but kernels take 0 to {MAX_RANK}")
    view.ndim = <int>ndim
    return 0


cdef int set_row_major_strides(View* view) except -1:
    cdef int axis
    cdef int64_t stride = 1
    for axis in range(view.ndim - 1, -1, -1):
        view.strides[axis] = stride
        stride = checked_product(stride, view.shape[axis])
    return 0


cdef dict _numbers_by_dtype = {}


cdef int view_from_fields(View* view, tuple fields) except -1:
    """Reads the fields of an `ArrayView`, of which the last two may be missing."""
    cdef int axis
    if not 5 <= len(fields) <= 7:
        raise TypeError(f"its adapter returned {fields!r}, which is not an ArrayView")
    cdef tuple shape = _as_tuple(fields[1])
    number = _numbers_by_dtype.get(fields[3])
    if number is None:
        number = _numbers_by_dtype[fields[3]] = DTYPES.index(array_dtypes.of_array(fields[3]))
    view.dtype = number
    view.address = as_uint64(fields[0])
    view.device = _device_named(fields[4])
    set_rank(view, len(shape))
    for axis in range(view.ndim):
        view.shape[axis] = as_int64(shape[axis])
    if fields[2] is None:
        set_row_major_strides(view)
    else:
        _set_strides_from_bytes(view, _as_tuple(fields[2]))
    if len(fields) > 5 and fields[5]:
        view.flags |= READ_ONLY
    if len(fields) > 6 and fields[6] is not None:
        view.flags |= HAS_STREAM
        view.stream = stream_handle(fields[6])
    return 0


cdef inline tuple _as_tuple(items):
    return <tuple>items if type(items) is tuple else tuple(items)


cdef inline int _device_named(device) except? -1:
    if type(device) is int and 0 <= as_int64(device) <= INT32_MAX:
        return device
    if device == "cpu":
        return HOST
    if device == "cuda":
        return UNLOCATED
    raise ValueError(f"its device is {device!r}, which is not 'cpu', 'cuda' or the ordinal of a GPU")


cdef inline int _set_strides_from_bytes(View* view, tuple strides) except -1:
    cdef int axis, shift = count_trailing_zeros(element_bits(view))
    cdef int64_t stride_bits
    if len(strides) != view.ndim:
        raise ValueError(f"it has {view.ndim} extents but {len(strides)} strides")
    for axis in range(view.ndim):
        stride_bits = checked_product(as_int64(strides[axis]), 8)
        view.strides[axis] = stride_bits >> shift
        if stride_bits & (element_bits(view) - 1) and view.shape[axis] > 1 and not _has_no_elements(view):
            raise ValueError(f"its stride of {strides[axis]} bytes is not a whole number of elements; copy it")
    return 0


cdef inline bint _has_no_elements(View* view) noexcept:
    cdef int axis
    for axis in range(view.ndim):
        if view.shape[axis] == 0:
            return True
    return False


cdef int normalize(View* view, uint32_t kept_strides) except -1:
    """Validates the view, finds the bytes that it spans, and replaces what producers disagree on."""
    cdef int axis
    cdef uint32_t unused_strides = 0
    for axis in range(view.ndim):
        if view.shape[axis] < 0:
            raise ValueError(f"its extent on axis {axis} is negative")
        if view.shape[axis] == 1:
            unused_strides |= 1u << axis
    if _has_no_elements(view):
        view.flags |= EMPTY
        view.address = view.low = view.high = 0
        unused_strides = UINT32_MAX
    else:
        _measure(view)
    if unused_strides & ~kept_strides:
        _choose_strides(view, unused_strides & ~kept_strides)
    return 0


cdef inline int _measure(View* view) except -1:
    cdef int axis
    cdef int64_t reach_bits, bits = element_bits(view), alignment = _alignments[view.dtype]
    cdef uint64_t below_bits = 0, above_bits = bits
    if view.address < NULL_PAGE_BYTES:
        raise ValueError("it has elements but no memory: its address is null")
    if view.address & (alignment - 1):
        raise ValueError(f"its address {view.address:#x} is not aligned to its elements of {alignment} bytes; copy it")
    for axis in range(view.ndim):
        if view.shape[axis] == 1:
            continue
        reach_bits = checked_product(checked_product(view.strides[axis], view.shape[axis] - 1), bits)
        if reach_bits < 0:
            below_bits -= reach_bits
        elif reach_bits > 0:
            above_bits += reach_bits
        else:
            view.flags |= BROADCAST
        if (below_bits | above_bits) >> 60:
            raise ValueError("its shape and strides reach beyond any address space")
    view.low = view.address - (below_bits + 7) // 8
    view.high = view.address + (above_bits + 7) // 8
    if view.low > view.address or view.high < view.address:
        raise ValueError("its shape and strides reach beyond any address space")
    return 0


cdef void _choose_strides(View* view, uint32_t axes) noexcept:
    """Gives these axes, along which nothing ever steps, the strides of a padded row-major array.

    Such strides never stand in the way of wide accesses or TMA: the last axis has stride 1 unless
    another one does, and every other stride is a positive multiple of 16 bytes.
    """
    cdef int axis
    cdef int64_t vector = vector_elements(view), inner = 1
    cdef bint needs_unit_stride = True
    for axis in range(view.ndim):
        if not axes >> axis & 1 and view.strides[axis] == 1:
            needs_unit_stride = False
    for axis in range(view.ndim - 1, -1, -1):
        if axes >> axis & 1:
            view.strides[axis] = 1 if needs_unit_stride and axis == view.ndim - 1 else (inner + vector - 1) & -vector
        if multiply_overflows(llabs(view.strides[axis]), view.shape[axis], &inner) or not 0 < inner < INT32_MAX - vector:
            inner = 1  # a made-up stride must not call for 64-bit indices
