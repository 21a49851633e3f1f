# What the callers of a launch on the CPU need to know: `host.pyx` and XLA's handler.

cdef enum:
    MAX_FAULT_NUMBERS = 128

cdef enum Outcome:
    FINISHED, FAULTED, INTERRUPTED, OUT_OF_MEMORY


cdef struct Fault:  # `cutile.runtime.host_launch` reads it as int64 words
    int64_t site  # which of the program's checks failed
    int64_t block[3]
    int64_t element  # the flat index in the tile
    int64_t numbers[MAX_FAULT_NUMBERS]  # whatever else the site's message needs


ctypedef Outcome (*RunOnHost)(
    void* code, const unsigned* grid, const uint64_t* words, Fault* fault, bint hears_signals
) noexcept nogil
