# How the values of each Python type are read. `adapters.py` decides that once; the answer is kept here.

cdef enum Kind:
    BOOL_VALUE
    INT_VALUE
    FLOAT_VALUE
    COMPLEX_VALUE
    TUPLE_VALUE
    LIST_VALUE
    DATACLASS_VALUE
    SYMBOL_VALUE  # None, a string, an enum member or a dtype
    ARRAY_VALUE  # anything else may turn out to be one


cdef struct Field:  # as in adapters.py; a mask of 0 stands for None
    size_t pointer_word
    size_t word
    uint64_t mask


cdef Field _field(given) except *:
    return Field(0, 0, 0) if given is None else Field(given.pointer_word, given.word, given.mask)


cdef inline bint may_be_set(Field field, array) noexcept:
    if field.mask == 0:
        return True
    cdef uint64_t* words = (<uint64_t**><PyObject*>array)[field.pointer_word]
    return words == NULL or (words[field.word] & field.mask) != 0


@cython.final
cdef class Supervisor:
    """An adapter's `Supervision`."""

    cdef tuple guards
    cdef set busy_threads
    cdef Field tracked_field
    cdef object is_tracing, intercept, is_tracked, before_write

    def __init__(self, supervision):
        self.guards = tuple([QuickGuard(guard) for guard in supervision.guards])
        self.busy_threads, self.tracked_field = supervision.busy_threads, _field(supervision.tracked_field)
        self.is_tracing, self.intercept = supervision.is_tracing, supervision.intercept
        self.is_tracked, self.before_write = supervision.is_tracked, supervision.before_write

    cdef bint is_ordinary(self) except -1:
        for guard in self.guards:
            if not (<QuickGuard>guard).holds_by_identity():
                return False
        return not self.busy_threads and not self.is_tracing()

    cdef int announce(self, list written, bint is_ordinary) except -1:
        for array in written:
            if not is_ordinary or may_be_set(self.tracked_field, array) and self.is_tracked(array):
                self.before_write(written)
                break
        return 0


@cython.final
cdef class Route:
    cdef Kind kind
    cdef bint is_single  # a NumPy scalar of single precision or less, which is no Python double
    cdef tuple field_names
    cdef DLPackExchangeAPI* exchange
    cdef object adapter, describe, export, is_suspect, uses_gpu, current_stream, mark_written
    cdef Supervisor supervisor
    cdef Field suspect_field

    def __init__(self, cls):
        self.adapter = adapters.adapter_for(cls)
        self.kind = ARRAY_VALUE if self.adapter else _kind_of(cls)
        self.is_single = issubclass(cls, (numpy.float16, numpy.float32, numpy.complex64))
        if self.kind == DATACLASS_VALUE:
            self.field_names = signatures.field_names(cls)
        self.adapter = self.adapter or protocols.ADAPTER
        self.describe, self.export = self.adapter.describe, self.adapter.export
        self.is_suspect, self.uses_gpu = self.adapter.is_suspect, self.adapter.uses_gpu
        self.suspect_field = _field(self.adapter.suspect_field)
        if self.adapter.supervision is not None:
            self.supervisor = Supervisor(self.adapter.supervision)
        self.current_stream, self.mark_written = self.adapter.current_stream, self.adapter.mark_written
        if self.adapter.exchange_api is not None:
            self.exchange = exchange_api(self.adapter.exchange_api)


cdef Kind _kind_of(cls) except *:
    if issubclass(cls, (bool, numpy.bool_)):
        return BOOL_VALUE
    if issubclass(cls, (int, numpy.integer)):
        return INT_VALUE
    if signatures.is_symbol_type(cls):
        return SYMBOL_VALUE
    if issubclass(cls, (float, numpy.floating)):
        return FLOAT_VALUE
    if issubclass(cls, (complex, numpy.complexfloating)):
        return COMPLEX_VALUE
    if issubclass(cls, tuple) and not hasattr(cls, "_fields"):
        return TUPLE_VALUE
    if issubclass(cls, list):
        return LIST_VALUE
    return DATACLASS_VALUE if dataclasses.is_dataclass(cls) and not protocols.offered_by(cls) else ARRAY_VALUE


cdef dict _routes = adapters.ROUTES
cdef object _latest_type = None  # most arguments are like the one before
cdef Route _latest_route = None


cdef inline Route route_for(value):
    global _latest_type, _latest_route
    if type(value) is not _latest_type or not _routes:  # `register_adapter` empties it
        route = _routes.get(type(value))
        if route is None:
            route = _routes[type(value)] = Route(type(value))
        _latest_type, _latest_route = type(value), route
    return _latest_route


cdef Supervisor supervisor_of(values, int depth):
    """The supervisor of the first of these arguments, at any depth, that has one."""
    cdef Route route
    cdef Supervisor found
    if depth > MAX_NESTING or not isinstance(values, (tuple, list)):
        return None
    for value in values:
        try:
            route = route_for(value)
        except TypeError:  # reading the arguments reports it, with the argument's name
            return None
        found = route.supervisor
        if route.kind == TUPLE_VALUE or route.kind == LIST_VALUE:
            found = supervisor_of(value, depth + 1)
        elif route.kind == DATACLASS_VALUE:
            found = supervisor_of([getattr(value, name, None) for name in route.field_names], depth + 1)
        if found is not None:
            return found
    return None


cdef dict _stream_readers = {}


cdef inline uint64_t stream_handle(stream) except? 1:
    """The legacy default stream has the handles 0 and 1. Here it is always 0."""
    if stream is None:
        return 0
    if type(stream) is not int:
        reader = _stream_readers.get(type(stream))
        if reader is None:
            reader = _stream_readers[type(stream)] = adapters.stream_reader(stream)
        stream = reader(stream)
    cdef int64_t handle = as_int64(stream)
    if handle < 0 or STREAM_PER_THREAD < handle < NULL_PAGE_BYTES:
        raise ValueError(f"{handle} is not the handle of a CUDA stream; pass None or 0 for the default stream")
    return 0 if handle == STREAM_LEGACY else handle
