# The services for memory: tiles at an array's edge, and the checks of `cutile/backends/host/ownership.py`.

cdef enum:
    MAX_AXES = 64


cdef struct BoxAxis:
    int64_t corner, size  # of the tile
    int64_t extent, stride  # of the array


cdef struct Box:  # a tile's place in an array, followed by its axes; in scratch memory the tile is dense
    char* address
    int64_t item_bytes, rank


cdef struct Region:  # the memory of an argument
    int64_t start, stop, item_bytes
    int rank  # zero if the whole span counts as the argument's
    int64_t strides[MAX_AXES]  # ascending
    int64_t extents[MAX_AXES]


cdef inline BoxAxis* axes_of(Box* box) noexcept nogil:
    return <BoxAxis*>(box + 1)


cdef inline int64_t first_inside(BoxAxis* axis) noexcept nogil:
    return min(max(-axis.corner, 0), axis.size)


cdef inline int64_t first_beyond(BoxAxis* axis) noexcept nogil:
    return 0 if axis.corner >= axis.extent or axis.corner <= -axis.size else min(axis.extent - axis.corner, axis.size)


cdef void load_box(Box* box, char* tile, uint64_t padding) noexcept nogil:
    copy_box(axes_of(box), box.rank, box.item_bytes, box.address, tile, &padding)


cdef void store_box(Box* box, char* tile) noexcept nogil:
    copy_box(axes_of(box), box.rank, box.item_bytes, box.address, tile, NULL)


cdef void copy_box(
    BoxAxis* axis, int64_t rank, int64_t item_bytes, char* array, char* tile, uint64_t* padding
) noexcept nogil:
    """Into the tile if there is a padding, and otherwise out of it."""
    cdef int64_t i, inner = 1, stride_bytes = axis.stride * item_bytes
    cdef int64_t start = first_inside(axis), stop = max(first_beyond(axis), start)
    for i in range(1, rank):
        inner *= axis[i].size
    if padding != NULL:
        fill(tile, start * inner, item_bytes, padding[0])
        fill(tile + stop * inner * item_bytes, (axis.size - stop) * inner, item_bytes, padding[0])
    array += (axis.corner + start) * stride_bytes
    tile += start * inner * item_bytes
    if rank > 1:
        for i in range(stop - start):
            copy_box(axis + 1, rank - 1, item_bytes, array + i * stride_bytes, tile + i * inner * item_bytes, padding)
    elif padding != NULL:
        copy_row(tile, item_bytes, array, stride_bytes, stop - start, item_bytes)
    else:
        copy_row(array, stride_bytes, tile, item_bytes, stop - start, item_bytes)


cdef inline void fill(char* target, int64_t count, int64_t item_bytes, uint64_t bits) noexcept nogil:
    if count and not bits:
        memset(target, 0, count * item_bytes)
    elif count:
        memcpy(target, &bits, item_bytes)
        repeat_first(target, count, item_bytes)


cdef inline void repeat_first(char* items, int64_t count, int64_t item_bytes) noexcept nogil:
    cdef int64_t done = 1
    while done < count:
        memcpy(items + done * item_bytes, items, min(done, count - done) * item_bytes)
        done *= 2


cdef inline void copy_row(
    char* target, int64_t target_step, char* source, int64_t source_step, int64_t count, int64_t item_bytes
) noexcept nogil:
    if target_step == source_step == item_bytes:
        memcpy(target, source, count * item_bytes)
    elif count and not source_step and target_step == item_bytes:  # a broadcast view
        memcpy(target, source, item_bytes)
        repeat_first(target, count, item_bytes)
    elif item_bytes == 8:  # a constant size makes each copy one move
        copy_items(target, target_step, source, source_step, count, 8)
    elif item_bytes == 4:
        copy_items(target, target_step, source, source_step, count, 4)
    elif item_bytes == 2:
        copy_items(target, target_step, source, source_step, count, 2)
    else:
        copy_items(target, target_step, source, source_step, count, 1)


cdef inline void copy_items(
    char* target, int64_t target_step, char* source, int64_t source_step, int64_t count, size_t item_bytes
) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        memcpy(target + i * target_step, source + i * source_step, item_bytes)


cdef void find_region(Launch* launch, uint64_t owner, Region* region) noexcept nogil:
    """`owner_tag` in `cutile/backends/cpu/pointers.py` says what an owner is."""
    cdef int position = owner & 0xFFFF, rank = owner >> 16 & 0xFF, bits = owner >> 24 & 0xFF, axis, place
    cdef const int64_t* words = <const int64_t*>launch.words + position
    cdef int64_t extent, stride, lowest = 0, highest = 0, reach = 0
    cdef bint are_nested = True, has_gaps = False
    region.start = region.stop = region.rank = 0
    region.item_bytes = (bits + 7) // 8
    if not bits:
        return
    if owner >> 32:
        words = <const int64_t*>words[0] + ((owner >> 32) - 1) * (1 + 2 * rank)
    for axis in range(rank):
        extent, stride = words[1 + axis], words[1 + rank + axis]
        if not extent:
            return
        lowest, highest = lowest + min((extent - 1) * stride, 0), highest + max((extent - 1) * stride, 0)
        if extent > 1 and stride and region.rank < MAX_AXES:
            place = region.rank
            while place and region.strides[place - 1] > llabs(stride):
                region.strides[place], region.extents[place] = region.strides[place - 1], region.extents[place - 1]
                place -= 1
            region.strides[place], region.extents[place] = llabs(stride), extent
            region.rank += 1
    region.start, region.stop = words[0] + (lowest * bits >> 3), words[0] + (highest * bits >> 3) + region.item_bytes
    for axis in range(region.rank):
        are_nested &= region.strides[axis] > reach
        has_gaps |= region.strides[axis] > reach + 1
        reach += (region.extents[axis] - 1) * region.strides[axis]
    if not (are_nested and has_gaps) or bits < 8:
        region.rank = 0


cdef int64_t room_after(Region* region, int64_t address, int64_t step_bytes) noexcept nogil:
    """How many addresses, a step apart from this one on, are surely in elements of the argument."""
    cdef int axis
    cdef int64_t index, room = 1, rest = (address - region.start) // region.item_bytes
    if not region.start <= address < region.stop:
        return 0
    if not region.rank:
        if step_bytes > 0:
            return (region.stop - 1 - address) // step_bytes + 1
        return (address - region.start) // -step_bytes + 1 if step_bytes else 1
    for axis in reversed(range(region.rank)):
        index, rest = rest // region.strides[axis], rest % region.strides[axis]
        if index >= region.extents[axis]:
            return 0
        if region.strides[axis] * region.item_bytes == llabs(step_bytes):
            room = region.extents[axis] - index if step_bytes > 0 else index + 1
    return 0 if rest else room


cdef void find_window(Worker* worker, uint64_t owner, bint writes, int64_t* window) noexcept nogil:
    """The start and the size in bytes of a stretch of memory in which every access is sound."""
    cdef Region region
    find_region(worker.launch, owner, &region)
    window[0], window[1] = region.start, 0 if writes and region.rank else region.stop - region.start


cdef int first_stray_lane(Worker* worker, uint64_t owner, const int64_t* addresses, uint64_t lanes) noexcept nogil:
    """Of a write, given a bit for each lane to check; or -1."""
    cdef Region region
    cdef int lane
    find_region(worker.launch, owner, &region)
    for lane in range(64):
        if lanes >> lane & 1 and not room_after(&region, addresses[lane], 0):
            return lane
    return -1


cdef int64_t first_stray_in_box(Worker* worker, uint64_t owner, Box* box, bint writes) noexcept nogil:
    """The element's flat index in the tile, or -1."""
    cdef Region region
    find_region(worker.launch, owner, &region)
    if not writes:
        region.rank = 0
    return _first_stray(&region, box, 0, <int64_t>box.address, 0)


cdef int64_t _first_stray(Region* region, Box* box, int depth, int64_t address, int64_t outer) noexcept nogil:
    cdef BoxAxis* axis = axes_of(box) + depth
    cdef int64_t here, found, i = first_inside(axis), step_bytes = axis.stride * box.item_bytes
    while i < first_beyond(axis):
        here = address + (axis.corner + i) * step_bytes
        if depth + 1 < box.rank:
            found = _first_stray(region, box, depth + 1, here, outer * axis.size + i)
            if found >= 0:
                return found
            i += 1
        else:
            found = room_after(region, here, step_bytes)
            if not found:
                return outer * axis.size + i
            i += min(found, axis.size)
    return -1
