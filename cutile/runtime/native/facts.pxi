# What a variant may assume about an array. These go into the key, and `signatures.py` makes a constraint of them.

cdef struct Facts:
    # Each fact is a bit that is set where it holds, so the facts of a list are the AND of its items'.
    uint8_t dtype
    uint8_t ndim
    uint8_t aligned
    uint8_t non_empty
    uint8_t offsets_fit_int32
    uint8_t indices_fit_int32
    uint8_t overlap_free
    uint8_t annotated_int64
    # The rest are masks of axes.
    uint32_t extent_is_1
    uint32_t extent_divisible_by_16
    uint32_t extent_fills_vectors  # the stride is 1, and the extent is a multiple of 16 bytes
    uint32_t extent_fits_int32
    uint32_t stride_is_0
    uint32_t stride_is_1
    uint32_t stride_is_positive
    uint32_t stride_fills_vectors
    uint32_t static_extents  # their values follow the facts in the key
    uint32_t static_strides


cdef enum:
    FACTS_WORDS = 6


cdef int apply_annotation(Facts* facts, annotation, int ndim) except -1:
    facts.annotated_int64 = annotation.index_dtype is dtypes.int64
    facts.static_extents = _mask_of(annotation.static_shape_dims, ndim, "static_shape_dims")
    facts.static_strides = _mask_of(annotation.static_stride_dims, ndim, "static_stride_dims")
    return 0


cdef uint32_t _mask_of(tuple axes, int ndim, str name) except? 0:
    cdef uint32_t bit, mask = 0
    for axis in axes:
        if not -ndim <= axis < ndim:
            raise ValueError(f"its annotation has axis {axis} in {name}, but it has {ndim} axes")
        bit = 1u << <int>(axis + ndim if axis < 0 else axis)
        if mask & bit:
            raise ValueError(f"its annotation has axis {axis} in {name} more than once")
        mask |= bit
    return mask


cdef void establish(Facts* facts, View* view) noexcept:
    """Sets the facts that hold for a normalised view. They start as zeros, but for the annotation's."""
    cdef int axis
    cdef int64_t extent, stride, vector = vector_elements(view)
    cdef uint64_t span_bytes = view.high - view.low
    facts.dtype, facts.ndim = view.dtype, view.ndim
    facts.aligned = view.address % VECTOR_BYTES == 0
    facts.non_empty = not view.flags & EMPTY
    facts.offsets_fit_int32 = span_bytes << (element_bits(view) == 4) <= INT32_MAX
    facts.overlap_free = view.flags & EMPTY != 0 or _is_overlap_free(view)
    facts.indices_fit_int32 = not facts.annotated_int64
    for axis in range(view.ndim):
        extent, stride = view.shape[axis], view.strides[axis]
        facts.extent_is_1 |= <uint32_t>(extent == 1 and not facts.static_extents) << axis
        facts.extent_divisible_by_16 |= <uint32_t>(extent % 16 == 0) << axis
        facts.extent_fills_vectors |= <uint32_t>(stride == 1 and extent & (vector - 1) == 0) << axis
        facts.extent_fits_int32 |= <uint32_t>(extent <= INT32_MAX or facts.annotated_int64) << axis
        facts.stride_is_0 |= <uint32_t>(stride == 0) << axis
        facts.stride_is_1 |= <uint32_t>(stride == 1 and not facts.static_strides) << axis
        facts.stride_is_positive |= <uint32_t>(stride > 0) << axis
        facts.stride_fills_vectors |= <uint32_t>(stride & (vector - 1) == 0) << axis
        if extent > INT32_MAX or not -INT32_MAX <= stride <= INT32_MAX:
            facts.indices_fit_int32 = False


cdef inline bint _is_overlap_free(View* view) noexcept:
    """Whether each axis steps clear over every axis with a smaller stride."""
    cdef int axis, inner
    cdef int64_t stride
    if view.flags & BROADCAST:
        return False
    for axis in range(view.ndim):
        for inner in range(view.ndim):
            if inner == axis or view.shape[axis] == 1 or view.shape[inner] == 1:
                continue
            stride = llabs(view.strides[inner])
            if stride <= llabs(view.strides[axis]) < stride * view.shape[inner]:
                return False
    return True


cdef void keep_common(Facts* facts, Facts* other) noexcept:
    cdef size_t i
    for i in range(sizeof(Facts)):
        (<uint8_t*>facts)[i] &= (<uint8_t*>other)[i]


cdef int push_static_values(Words* words, Facts* facts, View* view) except -1:
    cdef int axis
    for axis in range(view.ndim):
        if facts.static_extents >> axis & 1:
            push(words, view.shape[axis])
        if facts.static_strides >> axis & 1:
            push(words, view.strides[axis])
    return 0


cdef bint static_values_agree(Facts* facts, View* a, View* b) noexcept:
    cdef int axis
    for axis in range(a.ndim):
        if facts.static_extents >> axis & 1 and a.shape[axis] != b.shape[axis]:
            return False
        if facts.static_strides >> axis & 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True
