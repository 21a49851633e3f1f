# Where a launch runs, and which other streams it must be ordered against.

cdef int choose_device(Arguments arguments, bint has_stream) except? -1:
    """HOST, ANY_GPU or an ordinal. The arrays decide; without any, a stream asks for the GPU if there is one."""
    cdef size_t i
    cdef View* view
    cdef View* on_gpu = NULL
    cdef bint some_on_host = False
    if arguments.view_count == 0:
        return ANY_GPU if has_stream and _cold("driver").has_gpu() else HOST
    for i in range(arguments.view_count):
        view = &arguments.views[i]
        if view.device == UNLOCATED:
            view.device = ANY_GPU if view.flags & EMPTY else locate(view.address)
            if view.device == UNLOCATED:
                raise refusals.unknown_memory(arguments.kernel, arguments.name_of(view), view.address)
        if view.device == HOST:
            some_on_host = True
        elif on_gpu == NULL or on_gpu.device == ANY_GPU:
            on_gpu = view
        elif view.device != on_gpu.device and view.device != ANY_GPU:
            places = {arguments.name_of(on_gpu): on_gpu.device, arguments.name_of(view): view.device}
            raise refusals.different_gpus(arguments.kernel, places)
    if on_gpu == NULL:
        return HOST
    if some_on_host:
        _require_reachable(arguments, on_gpu)
    return on_gpu.device


cdef int _require_reachable(Arguments arguments, View* on_gpu) except -1:
    """Few producers say that a host array is pinned, so the driver is asked."""
    cdef size_t i
    cdef View* view
    for i in range(arguments.view_count):
        view = &arguments.views[i]
        if view.device == HOST and not view.flags & EMPTY and locate(view.address) == UNLOCATED:
            raise refusals.host_and_device(arguments.kernel, arguments.name_of(view), arguments.name_of(on_gpu))
    return 0


cdef int wait_for_pinned_arrays(Arguments arguments) except -1:
    """A GPU may be at work on pinned memory. The CPU then waits for the streams that a launch on a GPU would."""
    if not _has_pinned_array(arguments):
        return 0
    for context in driver.active_contexts():
        with driver.entered(context.handle):
            for stream in [arguments.stream] + (producer_streams(arguments, context.ordinal, True) or []):
                if capture_status(stream) == NOT_CAPTURING:
                    driver.synchronize(stream)
    return 0


cdef bint _lacks_gpu = False  # looking for a driver that is not there is slow


cdef bint _has_pinned_array(Arguments arguments) except -1:
    """Only the driver knows. It is not started for a program that shows no sign of using a GPU."""
    global _lacks_gpu
    cdef size_t i
    cdef Route route
    cdef bint uses_gpu = driver is not None or arguments.stream != 0
    for i in range(arguments.view_count):
        uses_gpu |= (arguments.views[i].flags & HAS_STREAM) != 0
    for route in arguments.routes:
        uses_gpu = uses_gpu or route.uses_gpu is not None and route.uses_gpu()
    if not uses_gpu or driver is None and _lacks_gpu:
        return False
    if driver is None and not _cold("driver").has_gpu():
        _lacks_gpu = True
        return False
    for i in range(arguments.view_count):
        try:
            if not arguments.views[i].flags & EMPTY and locate(arguments.views[i].address) == HOST:
                return True
        except RuntimeError:  # a forked child has no GPU
            return False
    return False


cdef list producer_streams(Arguments arguments, int ordinal, bint is_on_cpu=False):
    """The other streams on which the arguments are made, used and freed, or None if there are none."""
    cdef size_t i
    cdef void* current
    cdef uint64_t handle
    cdef Route route
    cdef list streams = None
    for i in range(arguments.view_count):
        if arguments.views[i].flags & HAS_STREAM and arguments.views[i].stream != arguments.stream:
            streams = _with_producer(streams, arguments.views[i].stream, arguments.stream)
    for route in arguments.routes:
        if is_on_cpu and route.uses_gpu is not None and not route.uses_gpu():
            continue
        if route.exchange != NULL:
            current = NULL
            route.exchange.current_stream(DL_CUDA, ordinal, &current)
            handle = 0 if <uint64_t>current == STREAM_LEGACY else <uint64_t>current
        elif route.current_stream is not None:
            handle = stream_handle(route.current_stream(ordinal))
        else:
            continue
        if handle != arguments.stream:
            streams = _with_producer(streams, handle, arguments.stream)
    return streams


cdef list _with_producer(list streams, uint64_t producer, uint64_t stream):
    """An event cannot cross the edge of a graph capture, so a producer on its other side is left out."""
    cdef int status = capture_status(stream)
    if status == CAPTURING and producer == 0 or capture_status(producer) != status:
        return streams
    if streams is None:
        return [producer]
    return streams if producer in streams else [*streams, producer]
