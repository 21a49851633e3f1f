# One pass over a launch's arguments gives its key, its binary parameters and its array views.

cdef enum:
    MAX_NESTING = 64

cdef enum Tag:  # each value's part of the key starts with one, and ends with what the comment says
    SCALAR  # the dtype
    DOUBLE  # the dtype that the kernel sees
    BOOL_CONSTANT  # the value
    INT_CONSTANT
    UINT_CONSTANT
    FLOAT_CONSTANT
    COMPLEX_CONSTANT  # both parts
    SYMBOL_CONSTANT  # the kernel's number for it
    ARRAY  # facts, and static values
    LIST
    TUPLE  # the length, and each item
    DATACLASS  # the kernel's number for the class, and each field

cdef int BOOL_DTYPE = DTYPES.index(dtypes.bool_)
cdef int INT32_DTYPE = DTYPES.index(dtypes.int32)
cdef int FLOAT32_DTYPE = DTYPES.index(dtypes.float32)
cdef int COMPLEX64_DTYPE = DTYPES.index(dtypes.complex64)


@cython.final
cdef class Arguments:
    cdef Dispatcher kernel
    cdef Py_ssize_t revision  # of the kernel
    cdef uint64_t stream
    cdef bint will_launch  # otherwise producers are asked to order nothing
    cdef bint is_ordinary  # as a `Supervision` defines it
    cdef Words key
    cdef Words parameters  # one word each, whose low bytes are the value
    cdef Words view_words
    cdef Words scratch
    cdef View* views
    cdef size_t view_count
    cdef int array_count  # a list counts once
    cdef list arrays  # the object behind each view
    cdef list routes  # those of the arrays, each once
    cdef list capsules  # they own memory that the kernel uses
    cdef list tables  # for each list, the position of its pointer among the parameters, and its words
    cdef tuple alias_groups  # a number or None for each array or list; empty if nothing is aliased
    cdef object before_update  # see `launch_directly`
    cdef int depth
    cdef Py_ssize_t path[MAX_NESTING + 2]  # leads to the value being read, so that an error can name it

    def __cinit__(self):
        self.arrays, self.routes, self.capsules, self.tables = [], [], [], []
        self.alias_groups = ()

    def __dealloc__(self):
        PyMem_Free(self.key.data)
        PyMem_Free(self.parameters.data)
        PyMem_Free(self.view_words.data)
        PyMem_Free(self.scratch.data)

    cdef int clear(self) except -1:
        """Drops every reference, but keeps the buffers."""
        self.key.size = self.parameters.size = self.view_words.size = 0
        self.view_count = self.array_count = self.depth = 0
        self.kernel, self.alias_groups = None, ()
        empty_out(self.arrays)
        empty_out(self.routes)
        empty_out(self.capsules)
        empty_out(self.tables)
        return 0

    cdef int read(self, Dispatcher kernel, values) except -1:
        cdef Py_ssize_t i
        if type(values) is not tuple or len(<tuple>values) != len(kernel._annotations):
            values = kernel.complete_arguments(values)
        self.kernel = kernel
        try:
            for i in range(len(<tuple>values)):
                self.path[0], self.depth = i, 1
                self._add((<tuple>values)[i], kernel._annotations[i])
        except Exception as error:
            path = [self.path[i] for i in range(self.depth)]
            raise refusals.bad_argument(kernel, values, path, error)
        self.revision = kernel._revisions._current()
        push(&self.key, self.revision)
        self._find_aliases()
        return 0

    cdef int _add(self, value, annotation) except -1:
        cdef Route route = route_for(value)
        cdef Kind kind = route.kind
        if annotation is not None and type(annotation) is ConstantAnnotation:
            if kind != TUPLE_VALUE and kind != DATACLASS_VALUE:
                return self._add_constant(value, kind)
        elif annotation is not None and not _fits(annotation, kind):
            raise refusals.annotation_mismatch(annotation, value)

        if kind == ARRAY_VALUE:
            return self._add_array(value, route, annotation)
        if kind == LIST_VALUE:
            return self._add_list(tuple(value), None if annotation is None else annotation.element)
        if kind == TUPLE_VALUE:
            self._tag(TUPLE, len(value))
            return self._add_items(tuple(value), annotation)
        if kind == DATACLASS_VALUE:
            self._tag(DATACLASS, self.kernel._number_for(type(value)))
            return self._add_items(tuple([getattr(value, name) for name in route.field_names]), annotation)
        if kind == SYMBOL_VALUE:
            raise TypeError(f"{value!r} must be known at compile time; annotate the parameter with ct.Constant")
        return self._add_scalar(value, route) if annotation is None else self._add_wide_scalar(value, annotation.dtype)

    cdef inline int _tag(self, Tag tag, uint64_t word) except -1:
        cdef uint64_t* words = extend(&self.key, 2)
        words[0], words[1] = tag, word
        return 0

    cdef int _add_items(self, tuple items, annotation) except -1:
        cdef Py_ssize_t i
        cdef tuple annotations = (annotation,) * len(items)
        if type(annotation) is TupleAnnotation:
            annotations = annotation.items * len(items) if annotation.repeats else annotation.items
            if len(annotations) != len(items):
                raise TypeError(f"it has {len(items)} items, but its annotation has {len(annotations)}")
        if self.depth > MAX_NESTING:
            raise RecursionError(f"tuples and dataclasses nest more than {MAX_NESTING} deep")
        self.depth += 1
        for i in range(len(items)):
            self.path[self.depth - 1] = i
            self._add(items[i], annotations[i])
        self.depth -= 1
        return 0

    cdef int _add_constant(self, value, Kind kind) except -1:
        cdef int overflow
        cdef int64_t integer
        if kind == INT_VALUE:
            integer = PyLong_AsLongLongAndOverflow(value, &overflow)
            if not overflow:
                return self._tag(INT_CONSTANT, integer)
            if overflow < 0 or value >> 64:
                raise OverflowError(f"the constant {value} does not fit in 64 bits")
            return self._tag(UINT_CONSTANT, as_uint64(value))
        if kind == FLOAT_VALUE:
            return self._tag(FLOAT_CONSTANT, bits_of_double(value))
        if kind == COMPLEX_VALUE:
            self._tag(COMPLEX_CONSTANT, bits_of_double(value.real))
            return push(&self.key, bits_of_double(value.imag))
        if kind == BOOL_VALUE:
            return self._tag(BOOL_CONSTANT, <bint>value)
        return self._tag(SYMBOL_CONSTANT, self.kernel._number_for(signatures.as_symbol(value)))

    cdef int _add_scalar(self, value, Route route) except -1:
        cdef int overflow
        cdef int64_t integer
        if route.kind == INT_VALUE:
            integer = PyLong_AsLongLongAndOverflow(value, &overflow)
            if overflow or not INT32_MIN <= integer <= INT32_MAX:
                raise OverflowError(f"{value} does not fit in int32; annotate the parameter with ct.ScalarInt64")
            push(&self.parameters, integer)
            return self._tag(SCALAR, INT32_DTYPE)
        if route.kind == FLOAT_VALUE:
            self._add_real(value, route.is_single)
            return self._tag(SCALAR if route.is_single else DOUBLE, FLOAT32_DTYPE)
        if route.kind == COMPLEX_VALUE:
            self._add_real(value.real, route.is_single)
            self._add_real(value.imag, route.is_single)
            return self._tag(SCALAR if route.is_single else DOUBLE, COMPLEX64_DTYPE)
        push(&self.parameters, <bint>value)
        return self._tag(SCALAR, BOOL_DTYPE)

    cdef inline int _add_real(self, value, bint is_single) except -1:
        cdef uint64_t word = bits_of_double(value)
        return push(&self.parameters, narrowed(word) if is_single else word)

    cdef int _add_wide_scalar(self, value, dtype) except -1:
        if dtype is dtypes.float64:
            push(&self.parameters, bits_of_double(value))
        elif int(value) in dtypes.integer_range(dtype):
            push(&self.parameters, int(value) & UINT64_MAX)
        else:
            raise OverflowError(f"{value} does not fit in {dtype}")
        return self._tag(SCALAR, DTYPES.index(dtype))

    cdef int _add_array(self, array, Route route, annotation) except -1:
        cdef Facts facts
        cdef View* view = self._add_view(array, route, annotation, &facts)
        _push_view(&self.parameters, view)
        return self._finish_array(ARRAY, &facts, view)

    cdef int _add_list(self, tuple items, annotation) except -1:
        cdef Facts facts, common
        cdef View* view
        cdef size_t i, first = self.view_count
        if not items:
            raise TypeError("it is an empty list, which has no dtype or rank to compile for")
        self.depth += 1
        self.scratch.size = 0
        for i in range(<size_t>len(items)):
            self.path[self.depth - 1] = i
            if route_for(items[i]).kind != ARRAY_VALUE:
                raise TypeError(f"a list may hold only arrays, not {type(items[i]).__name__}; use a tuple")
            view = self._add_view(items[i], route_for(items[i]), annotation, &facts)
            view.item = i
            if i == 0:
                common = facts
            if facts.dtype != common.dtype or facts.ndim != common.ndim:
                raise TypeError("its dtype or rank differs from that of the list's first array; use a tuple")
            if not static_values_agree(&facts, view, &self.views[first]):
                raise ValueError("a static extent or stride differs from that of the list's first array")
            keep_common(&common, &facts)
            _push_view(&self.scratch, view)
        self.depth -= 1
        self.tables.append((self.parameters.size, bytes_of(&self.scratch)))
        push(&self.parameters, 0)  # the table's address, once it is known where the kernel runs
        push(&self.parameters, len(items))
        return self._finish_array(LIST, &common, &self.views[first])

    cdef inline int _finish_array(self, Tag tag, Facts* facts, View* view) except -1:
        push(&self.key, tag)
        memcpy(extend(&self.key, FACTS_WORDS), facts, sizeof(Facts))
        if facts.static_extents | facts.static_strides:
            push_static_values(&self.key, facts, view)
        self.array_count += 1
        return 0

    cdef View* _add_view(self, array, Route route, annotation, Facts* facts) except NULL:
        cdef View* view = <View*>extend(&self.view_words, sizeof(View) // sizeof(uint64_t))
        self.views = <View*>self.view_words.data
        self.view_count += 1
        view.flags, view.argument, view.item = 0, self.array_count, -1
        memset(facts, 0, sizeof(Facts))
        try:
            self._fill(view, array, route)
            if annotation is not None:
                apply_annotation(facts, annotation, view.ndim)
            normalize(view, facts.static_strides)
        except Exception:
            route.adapter.explain(array)
            raise
        establish(facts, view)
        return view

    cdef int _fill(self, View* view, array, Route route) except -1:
        cdef DLTensor tensor
        if route.is_suspect is not None and may_be_set(route.suspect_field, array) and route.is_suspect(array):
            route.adapter.explain(array)
        if route.exchange != NULL:
            route.exchange.tensor_from_object(<void*>array, &tensor)
            view_from_tensor(view, &tensor, 0)
            if view.address >> LOW_ADDRESS_BITS == 0:  # it may be only an offset into a storage that has no memory
                route.adapter.explain(array)
            if tensor.code == DL_COMPLEX and route.adapter.is_conjugated(array):
                view.dtype = DTYPES.index(array_dtypes.CONJUGATED[DTYPES[view.dtype]])
        elif route.describe is not None:
            described = route.describe(array)
            if not isinstance(described, tuple):
                if route.current_stream is not None or route.mark_written is not None:
                    raise TypeError("its adapter has a current_stream or mark_written, so it must return an ArrayView")
                return self._fill_from_wrapped(view, array, described)
            view_from_fields(view, <tuple>described)
        else:
            exported, immutable = route.export(array, self._dlpack_stream)
            if type(exported) is ArrayView:
                view_from_fields(view, <tuple>exported)
            else:
                if type(exported) is OnDefaultStream:
                    exported, view.flags, view.stream = exported.capsule, view.flags | HAS_STREAM, 0
                view_from_capsule(view, exported)
                self.capsules.append(exported)
            if immutable:
                view.flags |= READ_ONLY
        self.arrays.append(array)
        if not self.routes or self.routes[0] is not route and route not in self.routes:
            self.routes.append(route)
        return 0

    cdef int _fill_from_wrapped(self, View* view, wrapper, array) except -1:
        if type(array) is type(wrapper) or route_for(array).kind != ARRAY_VALUE:
            raise TypeError(f"its adapter returned a {type(array).__name__}, not an ArrayView or another kind of array")
        Py_EnterRecursiveCall(b" while unwrapping an array")
        try:
            return self._fill(view, array, route_for(array))
        finally:
            Py_LeaveRecursiveCall()

    def _dlpack_stream(self):
        """The `stream` to give `__dlpack__` for a device array. Nothing may be ordered into a graph capture."""
        if not self.will_launch:
            return -1
        if self.stream == 0:
            return STREAM_LEGACY
        load_driver()
        return -1 if capture_status(self.stream) == CAPTURING else self.stream

    cdef int _find_aliases(self) except -1:
        """Extends the key with the arguments that overlap, where the kernel writes one of them."""
        cdef set pairs = overlapping_arguments(self.views, self.view_count, &self.scratch)
        if pairs is None:
            return 0
        question = bytes_of(&self.key), frozenset(pairs)
        groups = self.kernel._alias_groups.get(question)
        if groups is None:
            groups = self.kernel._alias_groups[question] = self.kernel._group_aliases(self.constraints(), pairs)
        self.alias_groups = groups
        for group in self.alias_groups:
            push(&self.key, 0 if group is None else group + 1)
        return 0

    cdef bint add_classes(self, tuple watches) except -1:
        """Extends the key with the classes of some integers, and gives whether there are any."""
        for position, tile, least in watches:
            push(&self.key, class_of(self.parameters.data[<size_t>position], tile, least))
        return len(watches) > 0

    cdef tuple words(self):
        return tuple([self.parameters.data[i] for i in range(self.parameters.size)])

    cdef tuple constraints(self):
        cdef KeyReader reader = KeyReader(self.kernel._numbered, self.alias_groups)
        reader.next = self.key.data
        return reader.read_many(len(self.kernel._annotations))

    cdef str name_of(self, View* view):
        name = signatures.array_names(self.kernel.parameter_names, self.constraints())[view.argument]
        return name if view.item < 0 else f"{name}[{view.item}]"


cpdef int64_t class_of(uint64_t word, int64_t tile, int64_t least) noexcept:
    """As `cutile.compiler.specialization.Watch` defines it."""
    cdef int64_t value = <int64_t>word
    if tile:
        return tile if value >= least and value % tile == 0 else -1
    return -1 if value < 0 else value if value < 2 else 16 if value % 16 == 0 else 8 if value % 8 == 0 else 2


cdef inline uint64_t narrowed(uint64_t word) noexcept:
    """The bits of the float32 that is nearest to the double with these."""
    cdef double wide
    cdef uint32_t bits
    memcpy(&wide, &word, sizeof(double))
    cdef float single = <float>wide
    memcpy(&bits, &single, sizeof(float))
    return bits


cdef bint _fits(annotation, Kind kind) except -1:
    if type(annotation) is ScalarAnnotation:
        return kind == INT_VALUE or kind == FLOAT_VALUE and annotation.dtype is dtypes.float64
    if kind == ARRAY_VALUE:
        return type(annotation) is ArrayAnnotation
    if kind == LIST_VALUE:
        return type(annotation) is ListAnnotation
    return kind == TUPLE_VALUE and type(annotation) is TupleAnnotation


cdef inline int _push_view(Words* words, View* view) except -1:
    cdef int axis
    cdef uint64_t* word = extend(words, 1 + 2 * view.ndim)
    word[0] = view.address
    for axis in range(view.ndim):
        word[1 + axis], word[1 + view.ndim + axis] = view.shape[axis], view.strides[axis]
    return 0


@cython.final
cdef class KeyReader:
    """Turns a key back into constraints. A variant thus assumes nothing that its key does not hold."""

    cdef uint64_t* next
    cdef list numbered
    cdef object alias_groups

    def __init__(self, list numbered, tuple alias_groups):
        self.numbered, self.alias_groups = numbered, iter(alias_groups)

    cdef inline uint64_t _take(self) noexcept:
        self.next += 1
        return (self.next - 1)[0]

    cdef tuple read_many(self, size_t count):
        return tuple([self._read() for _ in range(count)])

    cdef object _read(self):
        cdef double real, imag
        cdef Tag tag = <Tag>self._take()
        if tag == ARRAY:
            return self._read_array()
        if tag == LIST:
            return ListConstraint(self._read_array(), alias_groups=(), elements_may_alias=True)
        cdef uint64_t word = self._take()
        if tag == SCALAR or tag == DOUBLE:
            return ScalarConstraint(DTYPES[word], is_double=tag == DOUBLE)
        if tag == TUPLE:
            return TupleConstraint(self.read_many(word))
        if tag == DATACLASS:
            cls = self.numbered[word]
            return DataclassConstraint(cls, self.read_many(len(signatures.field_names(cls))))
        if tag == SYMBOL_CONSTANT:
            return ConstantConstraint(self.numbered[word])
        if tag == FLOAT_CONSTANT:
            memcpy(&real, &word, sizeof(double))
            return ConstantConstraint(real)
        if tag == COMPLEX_CONSTANT:
            memcpy(&real, &word, sizeof(double))
            word = self._take()
            memcpy(&imag, &word, sizeof(double))
            return ConstantConstraint(complex(real, imag))
        if tag == INT_CONSTANT:
            return ConstantConstraint(<int64_t>word)
        return ConstantConstraint(bool(word)) if tag == BOOL_CONSTANT else ConstantConstraint(word)

    cdef object _read_array(self):
        cdef int axis
        cdef Facts facts = (<Facts*>self.next)[0]
        self.next += FACTS_WORDS
        extents, strides = {}, {}
        for axis in range(facts.ndim):
            if facts.static_extents >> axis & 1:
                extents[axis] = <int64_t>self._take()
            if facts.static_strides >> axis & 1:
                strides[axis] = <int64_t>self._take()
        group = next(self.alias_groups, None)
        return signatures.array_constraint(DTYPES[facts.dtype], facts, extents, strides, group)
