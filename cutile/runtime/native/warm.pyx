# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The warm path of a launch: read the arguments, build the key, look it up, pack and launch.

Whatever happens once, or only on an error, is done in Python by the modules beside this package.
All state here is guarded by the GIL.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.float cimport PyFloat_AsDouble
from cpython.list cimport PyList_GET_ITEM
from cpython.long cimport PyLong_AsLong, PyLong_AsLongLongAndOverflow, PyLong_AsUnsignedLong
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport (
    INT32_MAX, INT32_MIN, INT64_MIN, UINT32_MAX, UINT64_MAX,
    int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport llabs, qsort
from libc.string cimport memcmp, memcpy, memset

cdef extern from *:
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* product) nogil
    int count_trailing_zeros "__builtin_ctz"(unsigned bits) nogil
    int Py_EnterRecursiveCall(const char* where) except? -1
    void Py_LeaveRecursiveCall()
    void Py_SET_SIZE(list items, Py_ssize_t size)

import dataclasses
import importlib
import sys

import numpy

from cutile.base import dtypes, forks, guards
from cutile.base.constraints import (
    ConstantConstraint, DataclassConstraint, ListConstraint, ScalarConstraint, TupleConstraint,
)
from cutile.language.annotations import (
    ArrayAnnotation, ConstantAnnotation, ListAnnotation, ScalarAnnotation, TupleAnnotation,
)
from cutile.runtime import adapters, array_dtypes, protocols, refusals, signatures
from cutile.runtime.adapters import ArrayView, OnDefaultStream


cdef inline int64_t as_int64(value) except? -1:
    return PyLong_AsLong(value)  # a long has 64 bits, and converts sooner than a long long


cdef inline uint64_t as_uint64(value) except? 0:
    return PyLong_AsUnsignedLong(value if type(value) is int else PyNumber_Index(value))


cdef inline uint64_t bits_of_double(value) except? 0:
    cdef uint64_t bits
    cdef double real = PyFloat_AsDouble(value)
    memcpy(&bits, &real, sizeof(double))
    return bits


cdef inline int empty_out(list items) except -1:
    """Unlike `clear`, it keeps the list's buffer, which the next launch would allocate again."""
    cdef PyObject* last
    while len(items):
        last = PyList_GET_ITEM(items, len(items) - 1)
        Py_SET_SIZE(items, len(items) - 1)
        Py_XDECREF(last)
    return 0


include "words.pxi"
include "guards.pxi"
include "driver.pxi"
include "views.pxi"
include "dlpack.pxi"
include "routes.pxi"
include "facts.pxi"
include "overlap.pxi"
include "arguments.pxi"
include "placement.pxi"
include "functions.pxi"


cdef enum:
    MAX_GRID_EXTENT = (1 << 24) - 1
    MAX_OUTER_GRID_EXTENT = 65535  # every GPU's limit on axes 1 and 2


@cython.final
cdef class Variant:
    """A compiled kernel, ready to run on the CPU or in one context."""

    cdef object compiled
    cdef Function function
    cdef bytes key
    cdef uint64_t least_blocks  # a smaller grid compiles again
    cdef tuple narrowed_doubles
    cdef set updated  # the positions of the arrays and lists that it both reads and writes
    cdef bytes forbidden  # for each array or list, the flags that its views may not have

    def __init__(self, bytes key, compiled, Function function, uint64_t least_blocks):
        self.key, self.compiled, self.function, self.least_blocks = key, compiled, function, least_blocks
        self.narrowed_doubles = compiled.narrowed_doubles
        self.updated = {position for position, use in enumerate(compiled.array_uses) if use.is_updated}
        self.forbidden = bytes(
            [(READ_ONLY if use.write else 0) | (BROADCAST if use.plain_store else 0) for use in compiled.array_uses]
        )

    cdef inline int _forbidden_flags(self, View* view) noexcept:
        return PyBytes_AS_STRING(self.forbidden)[view.argument]

    cdef int accept(self, Arguments arguments) except -1:
        """Refuses arrays that may not be written, and rounds the doubles that this variant takes as float32."""
        cdef size_t i
        cdef View* view
        for i in self.narrowed_doubles:
            arguments.parameters.data[i] = narrowed(arguments.parameters.data[i])
        for i in range(arguments.view_count):
            view = &arguments.views[i]
            if view.flags & self._forbidden_flags(view) and not view.flags & EMPTY:
                refusal = refusals.read_only if view.flags & READ_ONLY else refusals.broadcast
                use = self.compiled.array_uses[view.argument]
                raise refusal(arguments.kernel, arguments.name_of(view), arguments.arrays[i], use)
        return 0

    cdef int mark_writes(self, Arguments arguments) except -1:
        cdef size_t i
        cdef Route route
        cdef list written
        if arguments.before_update is not None and self.updated:
            for i in range(arguments.view_count):
                if arguments.views[i].argument in self.updated:
                    arguments.before_update(arguments.arrays[i])
        for route in arguments.routes:
            if route.mark_written is not None:
                written = [
                    arguments.arrays[i]
                    for i in range(arguments.view_count)
                    if self._forbidden_flags(&arguments.views[i])
                    and (len(arguments.routes) == 1 or route_for(arguments.arrays[i]) is route)
                ]
                route.mark_written(written)
                if route.supervisor is not None:
                    route.supervisor.announce(written, arguments.is_ordinary)
        return 0


cdef class Dispatcher:
    """The part of a kernel that a warm launch reads. `kernel` supplies the methods that run on a miss."""

    cdef readonly tuple _annotations
    cdef RevisionCheck _revisions
    cdef dict _variants
    cdef Variant _latest  # comparing with its key is quicker than hashing
    cdef dict _alias_groups
    cdef dict _watches  # for some keys, the integers whose classes extend the key
    cdef dict _numbers  # keys hold numbers in place of dataclasses, strings, enum members and dtypes
    cdef list _numbered

    def __cinit__(self, *arguments, **options):
        self._annotations, self._variants, self._alias_groups, self._numbers, self._numbered = (), {}, {}, {}, []
        self._watches, self._revisions = {}, RevisionCheck()

    def __init__(self, tuple annotations, RevisionCheck revisions=None):
        self._annotations = annotations
        if revisions is not None:
            self._revisions = revisions

    def revision(self):
        """A number that changes when a global, a helper or an attribute that the kernel's IR was made from does."""
        return self._revisions._current()

    @property
    def revision_text(self):
        """`revision` in a form on which `torch.compile` can guard."""
        return str(self._revisions._current())

    def _forget_variants(self):
        self._variants, self._alias_groups, self._watches, self._latest = {}, {}, {}, None

    def _constraints_for(self, kernel_args):
        cdef Arguments arguments = Arguments()
        arguments.read(self, kernel_args)
        return arguments.constraints()

    def words_for(self, kernel_args):
        """The binary parameters that a launch with these arguments would pass."""
        cdef Arguments arguments = Arguments()
        arguments.read(self, kernel_args)
        return arguments.words()

    def survey(self, stream, kernel_args):
        """The ordinal of the GPU that a launch would run on, or None; its key; and the extents of all its arrays."""
        cdef Arguments arguments = Arguments()
        arguments.read(self, kernel_args)
        cdef int device = choose_device(arguments, stream is not None)
        cdef size_t i
        arguments.scratch.size = 0
        for i in range(arguments.view_count):
            for axis in range(arguments.views[i].ndim):
                push(&arguments.scratch, arguments.views[i].shape[axis])
        return None if device == HOST else max(device, 0), bytes_of(&arguments.key), bytes_of(&arguments.scratch)

    cdef Py_ssize_t _number_for(self, value) except -1:
        identity = type(value), value
        number = self._numbers.get(identity)
        if number is None:
            position = len(self._numbered)
            self._numbered.append(value)
            number = self._numbers.setdefault(identity, position)
        return number

    cdef Variant _variant_for(self, Arguments arguments, Context context, unsigned* grid):
        cdef uint64_t blocks = <uint64_t>grid[0] * grid[1] * grid[2]
        push(&arguments.key, 0 if context is None else context.handle)
        cdef bint is_extended = self._watches and arguments.add_classes(self._watches.get(bytes_of(&arguments.key), ()))
        cdef Variant variant = self._latest
        if variant is None or not holds_bytes(&arguments.key, variant.key) or blocks < variant.least_blocks:
            key = bytes_of(&arguments.key)
            variant = self._variants.get(key)
            if variant is None or blocks < variant.least_blocks:
                constraints, words = arguments.constraints(), arguments.words()
                compiled, function, watches, least_blocks = self._specialize(constraints, words, context, blocks)
                if watches and not is_extended:
                    self._watches[key] = tuple([tuple(watch) for watch in watches])  # plain tuples unpack sooner
                    arguments.add_classes(watches)
                    key = bytes_of(&arguments.key)
                variant = Variant(key, compiled, function, least_blocks)
                if self._revisions._current() != arguments.revision:  # another thread has changed a global
                    variant.accept(arguments)
                    return variant
                self._variants[key] = variant
            self._latest = variant
        variant.accept(arguments)
        return variant


def read_array(array):
    """One array's normalised view, as a dict, and the constraint that a launch would give it."""
    cdef Arguments arguments = Arguments()
    cdef Route route = route_for(array)
    if route.kind != ARRAY_VALUE:
        raise TypeError(f"{type(array).__name__} is not an array")
    arguments.kernel = Dispatcher((None,))
    arguments._add_array(array, route, None)
    cdef View* view = arguments.views
    if view.device == UNLOCATED and not view.flags & EMPTY:
        view.device = locate(view.address)
    fields = {
        "address": view.address,
        "dtype": DTYPES[view.dtype],
        "shape": tuple([view.shape[axis] for axis in range(view.ndim)]),
        "strides": tuple([view.strides[axis] for axis in range(view.ndim)]),
        "device": "cpu" if view.device == HOST else "cuda" if view.device < 0 else f"cuda:{view.device}",
        "read_only": bool(view.flags & READ_ONLY),
    }
    return fields, arguments.constraints()[0]


cdef Arguments _spare = None  # a launch borrows it; one that finds it gone, on another thread, makes its own


@cython.binding(False)  # a plain built-in function, since torch.compile can substitute for no other kind
def launch(stream, grid, kernel, kernel_args, /, *, programmatic_dependent_launch=False):
    """launch(stream, grid, kernel, kernel_args, /, *, programmatic_dependent_launch=False)\n--\n
    Runs `kernel` once for each block of `grid`, compiling it first if these arguments need a new variant.

    The arrays decide where it runs. On a GPU the launch is enqueued on `stream` and does not wait; on the
    CPU it has finished on return.

    Args:
        stream: A stream of any framework, an object with `__cuda_stream__`, a handle, or None for the default.
        grid: An int, or up to three. With a zero among them nothing runs.
        kernel: A function decorated with `@ct.kernel`.
        kernel_args: A tuple or list with an item for each parameter that has no default.
        programmatic_dependent_launch: Lets the kernel start before the previous one in the stream has finished.
    """
    cdef Supervisor supervisor = supervisor_of(kernel_args, 0)
    cdef bint is_ordinary = supervisor is not None and supervisor.is_ordinary()
    if supervisor is not None and not is_ordinary:
        if supervisor.intercept(stream, grid, kernel, kernel_args, programmatic_dependent_launch):
            return
    _launch(stream, grid, kernel, kernel_args, programmatic_dependent_launch, is_ordinary, None)


def launch_directly(stream, grid, kernel, kernel_args, is_dependent=False, before_update=None):
    """`launch` for an adapter, which no adapter intercepts.

    `before_update` is called with each array that the kernel is about to both read and write.
    """
    _launch(stream, grid, kernel, kernel_args, is_dependent, False, before_update)


cdef int _launch(
    stream, grid, kernel, kernel_args, programmatic_dependent_launch, bint is_ordinary, before_update
) except -1:
    global _spare
    cdef int device
    cdef unsigned extents[3]
    if not isinstance(kernel, Dispatcher):
        if not hasattr(type(kernel), "choose"):
            raise TypeError(f"The third argument of launch must be decorated with @ct.kernel, got {kernel!r}")
        grid, kernel, kernel_args = kernel.choose(stream, grid, kernel_args)  # it is autotuned
    if type(programmatic_dependent_launch) is not bool:
        raise TypeError(f"programmatic_dependent_launch must be a bool, got {programmatic_dependent_launch!r}")
    _read_grid(grid, extents)
    cdef Arguments arguments = _spare if _spare is not None else Arguments()
    _spare = None
    try:
        arguments.stream, arguments.will_launch, arguments.is_ordinary = stream_handle(stream), True, is_ordinary
        arguments.before_update = before_update
        arguments.read(<Dispatcher>kernel, kernel_args)
        device = choose_device(arguments, stream is not None)
        if device == HOST:
            _run_on_cpu(arguments, extents)
        else:
            _run_on_gpu(arguments, extents, device, programmatic_dependent_launch is True)
    finally:
        arguments.clear()
        arguments.before_update = None
        _spare = arguments
    return 0


def read_grid(grid):
    """The three extents of a grid that a launch would accept."""
    cdef unsigned extents[3]
    _read_grid(grid, extents)
    return extents[0], extents[1], extents[2]


cdef int _read_grid(grid, unsigned* extents) except -1:
    cdef int axis, overflow
    cdef int64_t extent
    cdef tuple given = <tuple>grid if type(grid) is tuple else tuple(grid) if isinstance(grid, (tuple, list)) else (grid,)
    if len(given) > 3:
        raise ValueError(f"A grid has at most 3 axes, got {len(given)}")
    extents[0] = extents[1] = extents[2] = 1
    for axis in range(len(given)):
        if type(given[axis]) is not int and not isinstance(given[axis], (int, numpy.integer)):
            raise TypeError(f"A grid must be an int or a tuple of ints, got {grid!r}; ct.cdiv divides and rounds up")
        extent = PyLong_AsLongLongAndOverflow(given[axis], &overflow)
        if overflow or not 0 <= extent <= (MAX_OUTER_GRID_EXTENT if axis else MAX_GRID_EXTENT):
            raise refusals.grid_extent(axis, given[axis], MAX_GRID_EXTENT, MAX_OUTER_GRID_EXTENT)
        extents[axis] = <unsigned>extent
    return 0


cdef inline bint _has_blocks(unsigned* grid) noexcept:
    return grid[0] and grid[1] and grid[2]


cdef int _run_on_cpu(Arguments arguments, unsigned* grid) except -1:
    cdef Variant variant = arguments.kernel._variant_for(arguments, None, grid)
    if _has_blocks(grid):
        for position, table in arguments.tables:
            arguments.parameters.data[<size_t>position] = <uint64_t>PyBytes_AS_STRING(table)
        wait_for_pinned_arrays(arguments)
        variant.mark_writes(arguments)
        variant.compiled.run((grid[0], grid[1], grid[2]), bytes_of(&arguments.parameters))
    return 0


cdef int _run_on_gpu(Arguments arguments, unsigned* grid, int device, bint is_dependent) except -1:
    cdef uint64_t current = 0
    load_driver()
    check(cu.cuCtxGetCurrent(&current), "cuCtxGetCurrent")
    cdef Context context = context_for(device, arguments.stream, current)
    if context.handle == current:
        return _run_in(context, arguments, grid, is_dependent)
    check(cu.cuCtxPushCurrent(context.handle), "cuCtxPushCurrent")
    try:
        return _run_in(context, arguments, grid, is_dependent)
    finally:
        cu.cuCtxPopCurrent(&current)


cdef int _run_in(Context context, Arguments arguments, unsigned* grid, bint is_dependent) except -1:
    cdef Variant variant = arguments.kernel._variant_for(arguments, context, grid)
    if not _has_blocks(grid):
        return 0
    variant.mark_writes(arguments)  # first, so that the launch is ordered after any copy that this makes
    cdef list producers = producer_streams(arguments, context.ordinal)
    cdef bint is_captured = (arguments.tables or arguments.capsules) and capture_status(arguments.stream) == CAPTURING
    cdef list table_events = _place_tables(context, arguments, is_captured) if arguments.tables else None
    if producers is not None:
        for producer in producers:
            context.order(producer, arguments.stream)
    variant.function.enqueue(arguments, grid, is_dependent and context.has_dependent_launch)
    if table_events is not None:
        for event in table_events:
            check(cu.cuEventRecord(event, arguments.stream), "cuEventRecord")
    if producers is not None:
        for producer in producers:  # its allocator may hand the memory out again at any time
            context.order(arguments.stream, producer)
    if arguments.capsules and not is_captured:
        _cold("keepalive").hold(tuple(arguments.capsules), context, arguments.stream)
    return 0


cdef list _place_tables(Context context, Arguments arguments, bint is_captured):
    """Puts the lists' tables on the GPU. Gives the events that tell when the kernel has finished with them."""
    cdef list events = []
    for position, table in arguments.tables:
        address, event = _cold("list_tables").lease(table, context, arguments.stream, is_captured)
        arguments.parameters.data[<size_t>position] = address
        if event:
            events.append(event)
    return events
