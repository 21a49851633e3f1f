# Which arguments share memory. Saying so wrongly costs only speed; missing it would cost correctness.

cdef int _by_lowest_address(const void* first, const void* second) noexcept nogil:
    cdef uint64_t a = (<View**>first)[0].low, b = (<View**>second)[0].low
    return (a > b) - (a < b)


cdef set overlapping_arguments(View* views, size_t count, Words* scratch):
    """The pairs of different arguments that may share a byte, or None if there are none."""
    cdef size_t i, j
    cdef set pairs = None
    scratch.size = 0
    cdef View** ordered = <View**>extend(scratch, count)
    cdef bint is_sorted = count > 16  # lists can be long; among a few arrays, trying every pair is quicker
    for i in range(count):
        ordered[i] = &views[i]
    if is_sorted:
        qsort(ordered, count, sizeof(View*), _by_lowest_address)
    for i in range(count):
        for j in range(i + 1, count):
            if ordered[j].low >= ordered[i].high:
                if is_sorted:
                    break
            elif ordered[i].low < ordered[j].high and ordered[i].argument != ordered[j].argument:
                if not _take_different_columns(ordered[i], ordered[j]):
                    if pairs is None:
                        pairs = set()
                    pairs.add((ordered[i].argument, ordered[j].argument))
    return pairs


cdef bint _take_different_columns(View* a, View* b) noexcept:
    """Whether the views interleave as `x[:, :n]` and `x[:, n:]` do, modulo some stride of the first."""
    cdef int axis
    cdef uint64_t pitch, distance
    if element_bits(a) < 8 or element_bits(b) < 8:
        return False
    for axis in range(a.ndim):
        pitch = _stride_bytes(a, axis)
        if pitch:
            distance = (b.low % pitch + pitch - a.low % pitch) % pitch
            if _width_bytes(a, pitch) <= distance and distance + _width_bytes(b, pitch) <= pitch:
                return True
    return False


cdef inline uint64_t _stride_bytes(View* view, int axis) noexcept:
    return llabs(view.strides[axis]) * (element_bits(view) // 8) if view.shape[axis] > 1 else 0


cdef uint64_t _width_bytes(View* view, uint64_t pitch) noexcept:
    """The span of the axes that do not step by whole pitches."""
    cdef int axis
    cdef uint64_t width = element_bits(view) // 8
    for axis in range(view.ndim):
        if _stride_bytes(view, axis) % pitch:
            width += _stride_bytes(view, axis) * (view.shape[axis] - 1)
    return width
