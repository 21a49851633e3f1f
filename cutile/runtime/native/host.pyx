# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""Runs the CPU back end's code: shares a grid's blocks among threads, and gives the code the services that it calls.

`cutile/backends/cpu/services.py` is the other side of this interface. A launch holds the GIL only to hear signals.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.float cimport FLT_MIN
from libc.math cimport fma, sqrt
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, getenv, llabs, malloc, strtol
from libc.string cimport memcpy, memset
from posix.time cimport CLOCK_MONOTONIC, CLOCK_REALTIME, clock_gettime, nanosleep, timespec

import os
import time

include "host_abi.pxi"
include "host_system.pxi"

cdef enum:
    SCRATCH_ALIGNMENT_BYTES = 64
    WORTH_SHARING_NS = 20_000  # a sleeping thread takes about this long to come
    SIGNAL_INTERVAL_NS = 50_000_000
    CHUNKS_PER_THREAD = 4  # a thread claims this fraction of its share of the blocks that are left
    CHUNKS_WHEN_ALONE = 16

ctypedef bint (*Entry)(
    Worker* worker, const uint64_t* words, char* scratch, int x_start, int x_stop, int y, int z
) noexcept nogil


cdef struct Tally:
    uint64_t owner
    bint is_float
    int64_t updates_per_block


cdef struct Code:
    Entry entry
    size_t word_count, scratch_bytes
    size_t tally_count
    Tally* tallies
    int64_t max_waiting_blocks  # zero if no block ever waits for another
    bint synchronises
    int64_t block_ns  # as last measured


cdef struct Standstill:  # how near a launch is to deadlock
    int64_t epoch  # counts the rounds in which some block got further
    int64_t threads, stuck_threads  # the latter have had a whole round in this epoch, to no avail
    int64_t waiting_blocks
    int64_t since_ns  # when all threads were stuck with no block left to start, or zero
    bint is_deadlock


cdef struct Launch:
    Code* code
    const uint64_t* words
    const unsigned* grid
    int64_t blocks, started_ns
    int64_t next_block
    int64_t stop_block  # no block from here on need run
    int64_t threads  # one, until helpers are invited
    int64_t helpers_inside
    pthread_mutex_t lock  # for the rest
    Outcome outcome
    Fault* fault
    int64_t fault_block
    Standstill standstill


cdef struct Worker:  # one thread's part in a launch
    Launch* launch
    uint64_t* words  # the launch's, then the grid, and then a bit for each tally that is private
    int64_t first_block, blocks_run
    bint is_caller, hears_signals
    int64_t signals_heard_ns
    Fiber* fiber  # the running one, if blocks may wait
    ucontext_t* scheduler


include "host_threads.pxi"
include "host_turns.pxi"
include "host_fibers.pxi"
include "host_memory.pxi"
include "host_tallies.pxi"


cdef Outcome run(
    void* opaque_code, const unsigned* grid, const uint64_t* words, Fault* fault, bint hears_signals
) noexcept nogil:
    cdef Launch launch
    cdef Worker caller
    cdef Code* code = <Code*>opaque_code
    memset(&launch, 0, sizeof(Launch))
    memset(&caller, 0, sizeof(Worker))
    launch.code, launch.words, launch.grid, launch.fault, launch.threads = code, words, grid, fault, 1
    launch.blocks = launch.stop_block = launch.fault_block = <int64_t>grid[0] * grid[1] * grid[2]
    launch.started_ns = caller.signals_heard_ns = now_ns()
    caller.launch, caller.is_caller, caller.hears_signals = &launch, True, hears_signals
    pthread_mutex_init(&launch.lock, NULL)
    if code.synchronises:
        enter_beside_no_interpreter(&caller)
        add_atomically(&moving_launches, 1)

    if <double>launch.blocks * load_atomically(&code.block_ns) > WORTH_SHARING_NS:
        invite_helpers(&launch)
    work(&caller)
    if caller.blocks_run:
        store_atomically(&code.block_ns, (now_ns() - launch.started_ns) // caller.blocks_run + 1)
    if launch.threads > 1:
        dismiss_helpers(&caller)

    if code.synchronises:
        add_atomically(&moving_launches, 0 if launch.standstill.since_ns else -1)
        add_atomically(&synchronising_launches, -1)
    pthread_mutex_destroy(&launch.lock)
    return launch.outcome


cdef void work(Worker* worker) noexcept nogil:
    cdef fenv_t callers_rounding
    cdef Launch* launch = worker.launch
    cdef size_t axis, count = launch.code.word_count
    worker.words = <uint64_t*>on_stack((count + 4) * sizeof(uint64_t))
    memcpy(worker.words, launch.words, count * sizeof(uint64_t))
    for axis in range(3):
        worker.words[count + axis] = launch.grid[axis]
    worker.words[count + 3] = open_tallies(worker)

    fegetenv(&callers_rounding)
    fesetenv(FE_DFL_ENV)  # XLA's threads flush subnormals, and so may anyone's
    if launch.code.max_waiting_blocks:
        run_fibers(worker)
    else:
        run_chunks(worker)
    fesetenv(&callers_rounding)
    close_tallies(worker, worker.words[count + 3])


cdef void run_chunks(Worker* worker) noexcept nogil:
    cdef int64_t count
    cdef Launch* launch = worker.launch
    cdef char* memory = <char*>malloc(launch.code.scratch_bytes + SCRATCH_ALIGNMENT_BYTES)
    if memory == NULL:
        stop(launch, OUT_OF_MEMORY)
    while True:
        count = claim(worker, chunk_blocks(launch))
        if not count or run_blocks(worker, aligned(memory), worker.first_block, count) or must_stop(worker):
            break
    free(memory)


cdef inline char* aligned(char* memory) noexcept nogil:
    return memory + -<uint64_t>memory % SCRATCH_ALIGNMENT_BYTES


cdef inline int64_t chunk_blocks(Launch* launch) noexcept nogil:
    cdef int64_t threads = load_atomically(&launch.threads)
    if threads == 1:
        return launch.blocks // CHUNKS_WHEN_ALONE + 1
    return max(launch.blocks - load_atomically(&launch.next_block), 0) // (threads * CHUNKS_PER_THREAD) + 1


cdef int64_t claim(Worker* worker, int64_t wanted) noexcept nogil:
    """Takes the next blocks, from `worker.first_block` on, and gives their number."""
    cdef int64_t first = add_atomically(&worker.launch.next_block, wanted)
    cdef int64_t count = max(min(wanted, load_atomically(&worker.launch.stop_block) - first), 0)
    if count:
        worker.first_block = first
        worker.blocks_run += count
    return count


cdef bint run_blocks(Worker* worker, char* scratch, int64_t first, int64_t count) noexcept nogil:
    """Returns whether the code stopped early."""
    cdef const unsigned* grid = worker.launch.grid
    cdef int64_t x = first % grid[0], row = first // grid[0], x_stop
    while count:
        x_stop = min(x + count, <int64_t>grid[0])
        if worker.launch.code.entry(worker, worker.words, scratch, x, x_stop, row % grid[1], row // grid[1]):
            return True
        count, x, row = count - (x_stop - x), 0, row + 1
    return False


cdef bint must_stop(Worker* worker) noexcept nogil:
    """Called every so often. The caller's thread then also sends for help and hears signals."""
    cdef Launch* launch = worker.launch
    cdef int64_t now
    if worker.is_caller:
        now = now_ns()
        if launch.threads == 1 and now - launch.started_ns > WORTH_SHARING_NS:
            invite_helpers(launch)
        hear_signals(worker, now)
    return worker.first_block >= load_atomically(&launch.stop_block)


cdef void hear_signals(Worker* worker, int64_t now) noexcept nogil:
    if signals_are_due(worker, now):
        if signal_handler_raised():
            worker.hears_signals = False
            stop(worker.launch, INTERRUPTED)
        worker.signals_heard_ns = now_ns()


cdef inline bint signals_are_due(Worker* worker, int64_t now) noexcept nogil:
    return worker.hears_signals and now - worker.signals_heard_ns > SIGNAL_INTERVAL_NS


cdef bint signal_handler_raised() noexcept with gil:
    return PyErr_CheckSignals() < 0  # the exception stays set, for `Program.run`


cdef void stop(Launch* launch, Outcome outcome) noexcept nogil:
    pthread_mutex_lock(&launch.lock)
    if launch.outcome != INTERRUPTED:
        launch.outcome = outcome
    store_atomically(&launch.stop_block, 0)
    pthread_mutex_unlock(&launch.lock)


cdef void record_fault(
    Launch* launch, int64_t block, int64_t site, int64_t element, const int64_t* numbers, int64_t count
) noexcept nogil:
    """Earlier blocks run on and the earliest fault is kept, so that the report does not depend on the threads."""
    cdef int64_t row = block // launch.grid[0]
    pthread_mutex_lock(&launch.lock)
    if launch.outcome in (FINISHED, FAULTED) and block < launch.fault_block:
        launch.outcome, launch.fault_block, launch.fault.site, launch.fault.element = FAULTED, block, site, element
        launch.fault.block[0] = block % launch.grid[0]
        launch.fault.block[1], launch.fault.block[2] = row % launch.grid[1], row // launch.grid[1]
        memcpy(launch.fault.numbers, numbers, min(count, MAX_FAULT_NUMBERS) * sizeof(int64_t))
        # Unless they may be waiting for this one.
        store_atomically(&launch.stop_block, 0 if launch.code.max_waiting_blocks else block)
    pthread_mutex_unlock(&launch.lock)


# Services


cdef bint attend(Worker* worker, bint is_polling) noexcept nogil:
    if worker.fiber == NULL:
        return must_stop(worker)
    suspend(worker, BUSY if is_polling else RESTING)
    return False


cdef void fault(
    Worker* worker, int64_t site, int x, int y, int z, int64_t element, const int64_t* numbers, int64_t count
) noexcept nogil:
    cdef const unsigned* grid = worker.launch.grid
    record_fault(worker.launch, (<int64_t>z * grid[1] + y) * grid[0] + x, site, element, numbers, count)


cdef double round_directed(int function, int mode, double a, double b, double c) noexcept nogil:
    """The functions are add, multiply, fma, divide and square root; the modes are to zero, down and up."""
    cdef volatile double first = a  # these keep the arithmetic between the two changes of mode
    cdef volatile double result
    fesetround(FE_TOWARDZERO if mode == 0 else FE_DOWNWARD if mode == 1 else FE_UPWARD)
    if function == 0:
        result = first + b
    elif function == 1:
        result = first * b
    elif function == 2:
        result = fma(first, b, c)
    elif function == 3:
        result = first / b
    else:
        result = sqrt(first)
    fesetround(FE_TONEAREST)
    return result


SERVICES = {
    "cutile_attend": <uint64_t><void*>attend,
    "cutile_wait": <uint64_t><void*>wait_for_memory,
    "cutile_fault": <uint64_t><void*>fault,
    "cutile_round_directed": <uint64_t><void*>round_directed,
    "cutile_load_box": <uint64_t><void*>load_box,
    "cutile_store_box": <uint64_t><void*>store_box,
    "cutile_find_window": <uint64_t><void*>find_window,
    "cutile_first_stray_lane": <uint64_t><void*>first_stray_lane,
    "cutile_first_stray_in_box": <uint64_t><void*>first_stray_in_box,
}
RUN_ADDRESS = <uint64_t><void*><RunOnHost>run


@cython.final
cdef class Program:
    """Linked code, which the caller keeps alive, and the facts of its `HostRecipe`."""

    cdef Code code

    def __cinit__(self, uint64_t entry_address, recipe):
        self.code.entry, self.code.scratch_bytes = <Entry><void*>entry_address, recipe.scratch_bytes
        self.code.word_count, self.code.tally_count = recipe.word_count, len(recipe.tallies)
        self.code.max_waiting_blocks, self.code.synchronises = recipe.max_waiting_blocks, recipe.synchronises
        self.code.block_ns = recipe.block_ns
        self.code.tallies = <Tally*>calloc(self.code.tally_count + 1, sizeof(Tally))
        if self.code.tallies == NULL:
            raise MemoryError
        for position, (owner, is_float, updates_per_block) in enumerate(recipe.tallies):
            self.code.tallies[position] = Tally(owner, is_float, updates_per_block)

    def __dealloc__(self):
        free(self.code.tallies)

    @property
    def address(self):
        """The first argument of the function at `RUN_ADDRESS`."""
        return <uint64_t>&self.code

    def run(self, grid, bytes words, bint hears_signals):
        """Runs every block. If one faults, gives the bytes of the `Fault`."""
        cdef unsigned[3] extents = [grid[0], grid[1], grid[2]]
        cdef Fault found
        cdef Outcome outcome
        cdef const uint64_t* parameters = <const uint64_t*>PyBytes_AS_STRING(words)
        if <size_t>len(words) != self.code.word_count * sizeof(uint64_t):
            raise ValueError(f"The kernel takes {self.code.word_count} words, but {len(words)} bytes were given")
        count_threads()
        with nogil:
            outcome = run(&self.code, extents, parameters, &found, hears_signals)
        if outcome == INTERRUPTED:
            reraise()
        if outcome == OUT_OF_MEMORY:
            raise MemoryError(f"Each running block of this kernel needs {self.code.scratch_bytes} bytes for its tiles")
        return PyBytes_FromStringAndSize(<char*>&found, sizeof(Fault)) if outcome == FAULTED else None


cdef int reraise() except -1:
    return -1
