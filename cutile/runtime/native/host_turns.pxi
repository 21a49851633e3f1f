# An atomic of the interpreter is several calls of NumPy, so no compiled launch with ordered accesses may run beside it.
# Each side counts itself in and then looks at the other's count. The compiled side is the one that steps back.

cdef int64_t synchronising_launches, interpreted_launches


cdef void enter_beside_no_interpreter(Worker* caller) noexcept nogil:
    """An interpreter on this very thread is at a breakpoint, and so between two ops."""
    cdef bint is_stopped = False
    add_atomically(&synchronising_launches, 1)
    while load_atomically(&interpreted_launches) and not interpreted_on_this_thread and not is_stopped:
        add_atomically(&synchronising_launches, -1)
        sleep_briefly()
        hear_signals(caller, now_ns())
        is_stopped = caller.launch.outcome == INTERRUPTED
        add_atomically(&synchronising_launches, 1)


def run_interpreted(interpreted, grid, words):
    global interpreted_on_this_thread
    add_atomically(&interpreted_launches, 1)
    interpreted_on_this_thread += 1
    try:
        while load_atomically(&synchronising_launches):
            time.sleep(1e-4)
        interpreted(grid, words)
    finally:
        interpreted_on_this_thread -= 1
        add_atomically(&interpreted_launches, -1)
