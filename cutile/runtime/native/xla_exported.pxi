# The handlers of calls that `jax.export` stored. Such a call has no plan until its buffers' shapes are known.
# Python makes one for each set of shapes, once. The ordinary handler then sees that plan as the call's attribute.

cdef struct Resolved:  # it never changes and is never freed
    Resolved* next
    char digest[DIGEST_BYTES]
    size_t key_count
    int64_t* key
    ByteSpan plan


cdef void* resolved[BUCKETS]  # lists that grow at the head, under the GIL
cdef object _planner = None


def set_planner(planner):
    """`planner(attribute, operand_shapes, result_shapes, on_gpu)` gives a plan."""
    global _planner
    _planner = planner


cdef Error* on_cpu_exported(CallFrame* frame) noexcept nogil:
    return NULL if answer_metadata(frame, 0) else _with_plan(frame, False)


cdef Error* on_gpu_exported(CallFrame* frame) noexcept nogil:
    return NULL if answer_metadata(frame, COMMAND_BUFFER_COMPATIBLE) else _with_plan(frame, True)


cdef Error* _with_plan(CallFrame* frame, bint is_gpu) noexcept nogil:
    cdef int64_t i
    cdef size_t count = 1
    cdef Buffer* buffer
    for i in range(frame.operands.count + frame.results.count):
        count += buffer_at(frame, i).rank
    # The attribute fixes the ranks, so the extents alone tell the shapes apart.
    cdef int64_t* key = <int64_t*>on_stack(count * sizeof(int64_t))
    key[0], count = is_gpu, 1
    for i in range(frame.operands.count + frame.results.count):
        buffer = buffer_at(frame, i)
        memcpy(key + count, buffer.extents, buffer.rank * sizeof(int64_t))
        count += buffer.rank

    cdef Error* error = _resolve(frame, key, count) if _find_resolved(frame, key, count) == NULL else NULL
    if error != NULL:
        return error
    cdef ByteSpan* plan = &_find_resolved(frame, key, count).plan
    cdef CallFrame inner = frame[0]
    inner.attributes.strings = &plan
    return on_gpu(&inner) if is_gpu else on_cpu(&inner)


cdef inline void** _resolved_bucket(CallFrame* frame) noexcept nogil:
    return &resolved[<uint8_t>sole_attribute(frame).start[0]]


cdef Resolved* _find_resolved(CallFrame* frame, int64_t* key, size_t count) noexcept nogil:
    cdef Resolved* each = <Resolved*>load_atomically(_resolved_bucket(frame), ACQUIRE)
    while each != NULL and (
        each.key_count != count
        or memcmp(each.digest, sole_attribute(frame).start, DIGEST_BYTES)
        or memcmp(each.key, key, count * sizeof(int64_t))
    ):
        each = each.next
    return each


cdef Error* _resolve(CallFrame* frame, int64_t* key, size_t count) noexcept with gil:
    cdef Resolved* new
    cdef bytes plan
    try:
        shapes = [_shape_of(buffer_at(frame, i)) for i in range(frame.operands.count + frame.results.count)]
        plan = _planner(_plan_of(frame), shapes[: frame.operands.count], shapes[frame.operands.count :], bool(key[0]))
        new = <Resolved*>_allocate(1, sizeof(Resolved))
        new.key_count, new.key = count, <int64_t*>_copy_of(key, count * sizeof(int64_t))
        new.plan = ByteSpan(<char*>_copy_of(<char*>plan, len(plan)), len(plan))
    except BaseException as exception:
        return _report(frame, exception)
    memcpy(new.digest, sole_attribute(frame).start, DIGEST_BYTES)
    new.next = <Resolved*>_resolved_bucket(frame)[0]
    store_atomically(_resolved_bucket(frame), new, RELEASE)
    return NULL


cdef tuple _shape_of(Buffer* buffer):
    return tuple([buffer.extents[axis] for axis in range(buffer.rank)])


cdef void* _copy_of(const void* source, size_t size_bytes) except NULL:
    return memcpy(_allocate(size_bytes, 1), source, size_bytes)


EXPORTED_CPU_HANDLER = PyCapsule_New(<void*>on_cpu_exported, NULL, NULL)
EXPORTED_GPU_HANDLER = PyCapsule_New(<void*>on_gpu_exported, NULL, NULL)
