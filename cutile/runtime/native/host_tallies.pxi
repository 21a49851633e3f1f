# A tally is an array that a kernel only adds to. Atomics on it would pass its cache lines from core to core, so each
# thread adds to a copy of its own, and adds that to the array when it is done.

cdef enum:
    SMALL_TALLY_BYTES = 4096
    LARGEST_TALLY_BYTES = 16 << 20
    COPY_COST = 2  # of an element, in updates
    MANY_FLOAT_UPDATES = 1 << 16  # fewer are left to round one by one


cdef uint64_t open_tallies(Worker* worker) noexcept nogil:
    """Points the worker's words at its copies of the tallies that are worth one, and gives a bit for each."""
    cdef Launch* launch = worker.launch
    cdef Region region
    cdef Tally* tally
    cdef char* copy
    cdef uint64_t private = 0
    cdef size_t i
    for i in range(launch.code.tally_count):
        tally = &launch.code.tallies[i]
        find_region(launch, tally.owner, &region)
        copy = <char*>malloc(region.stop - region.start + 1) if is_worth_a_copy(launch, tally, &region) else NULL
        if copy != NULL:
            fill(copy, elements_in(&region), region.item_bytes, nothing_added(tally, &region))
            worker.words[tally.owner & 0xFFFF] += <uint64_t>copy - region.start
            private |= <uint64_t>1 << i
    return private


cdef void close_tallies(Worker* worker, uint64_t private) noexcept nogil:
    cdef Launch* launch = worker.launch
    cdef Region region
    cdef Tally* tally
    cdef char* copy
    cdef uint64_t bits
    cdef int64_t element
    cdef size_t i
    for i in range(launch.code.tally_count):
        if not private >> i & 1:
            continue
        tally = &launch.code.tallies[i]
        find_region(launch, tally.owner, &region)
        copy = <char*>(worker.words[tally.owner & 0xFFFF] - launch.words[tally.owner & 0xFFFF] + region.start)
        for element in range(elements_in(&region)):
            bits = (<uint32_t*>copy)[element] if region.item_bytes == 4 else (<uint64_t*>copy)[element]
            if bits == nothing_added(tally, &region):
                continue
            if not tally.is_float and region.item_bytes == 4:
                add_32_atomically(<uint32_t*>region.start + element, bits)
            elif not tally.is_float:
                add_atomically(<int64_t*>region.start + element, bits)
            elif region.item_bytes == 4:
                add_float_atomically(<float*>region.start + element, (<float*>copy)[element])
            else:
                add_double_atomically(<double*>region.start + element, (<double*>copy)[element])
        free(copy)


cdef bint is_worth_a_copy(Launch* launch, Tally* tally, Region* region) noexcept nogil:
    cdef double updates = <double>launch.blocks * tally.updates_per_block
    cdef int64_t size_bytes = region.stop - region.start
    if size_bytes > LARGEST_TALLY_BYTES or (tally.is_float and updates < MANY_FLOAT_UPDATES):
        return False
    return size_bytes <= SMALL_TALLY_BYTES or elements_in(region) * thread_limit * COPY_COST <= updates


cdef inline int64_t elements_in(Region* region) noexcept nogil:
    return (region.stop - region.start) // region.item_bytes


cdef inline uint64_t nothing_added(Tally* tally, Region* region) noexcept nogil:
    """The bits of the identity of addition, which for floats is -0."""
    return <uint64_t>tally.is_float << 8 * region.item_bytes - 1


cdef void add_float_atomically(float* place, float term) noexcept nogil:
    """As on the GPU, subnormals are flushed."""
    cdef float total, seen = 0
    while True:
        total = flushed(flushed(seen) + term)
        if swap_if_unchanged(place, &seen, &total):
            return


cdef void add_double_atomically(double* place, double term) noexcept nogil:
    cdef double total, seen = 0
    while True:
        total = seen + term
        if swap_if_unchanged(place, &seen, &total):
            return


cdef inline float flushed(float x) noexcept nogil:
    return x * 0 if -FLT_MIN < x < FLT_MIN else x
