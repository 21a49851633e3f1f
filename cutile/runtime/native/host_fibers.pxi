# Kernels whose blocks may wait for one another. Each running block has a fiber: a stack and scratch memory of its own.
# A block that waits is suspended, and its thread goes on with another.
#
# A thread resumes its waiting blocks in turn. When none of any thread gets further, only new blocks can help, and each
# thread doubles its number, which keeps a barrier across the grid linear. When there are none left, that is a deadlock,
# unless another launch or the host changes memory soon.

cdef enum:
    FIBER_STACK_BYTES = 256 * 1024
    DEADLOCK_NS = 250_000_000

cdef enum Pause:
    ENDED
    RESTING  # only lets its thread hear signals, which takes the thread's own stack
    BUSY  # has had its turn in a polling loop, and may yet finish unaided
    STUCK  # will repeat itself until someone else changes memory


cdef struct Fiber:  # followed by its stack and its scratch memory
    ucontext_t context
    Fiber* next
    Pause pause
    int64_t block, site
    int64_t version  # a hash of the changes that the block has made to memory


cdef struct Fibers:  # one thread's
    Fiber* waiting
    Fiber* idle
    int64_t count  # of those waiting
    int64_t stuck_epoch


cdef int64_t moving_launches  # in the process, that have ordered accesses and are not at a standstill


cdef void run_fibers(Worker* worker) noexcept nogil:
    cdef ucontext_t scheduler
    cdef Fibers fibers = Fibers(NULL, NULL, 0, -1)
    cdef Launch* launch = worker.launch
    cdef int64_t epoch
    cdef bint moved, all_are_stuck
    worker.scheduler = &scheduler
    note_progress(launch, 1)
    while not must_stop(worker):
        epoch = load_atomically(&launch.standstill.epoch)
        # A thread with no block of its own is stuck too, once the others hold as many as may wait.
        moved = resume_waiting(worker, &fibers) or (not fibers.count and has_room(launch))
        all_are_stuck = not moved and note_stuck(launch, &fibers, epoch)
        if start_blocks(worker, &fibers, fibers.count if all_are_stuck else 1 if moved else 0) or moved:
            note_progress(launch, 0)
            if not fibers.count and load_atomically(&launch.next_block) >= launch.blocks:
                break
        elif all_are_stuck:
            watch_for_deadlock(launch, epoch)
        if not moved:
            sched_yield()
    if launch.standstill.is_deadlock:
        report_deadlock(launch, fibers.waiting)
    note_progress(launch, -1)
    free_fibers(fibers.waiting)
    free_fibers(fibers.idle)


cdef inline bint has_room(Launch* launch) noexcept nogil:
    return load_atomically(&launch.standstill.waiting_blocks) < launch.code.max_waiting_blocks


cdef bint resume_waiting(Worker* worker, Fibers* fibers) noexcept nogil:
    """Returns whether any got further. Their order turns round, so a chain of waits in either direction unwinds."""
    cdef bint moved = False
    cdef int64_t version, before = fibers.count
    cdef Fiber* fiber
    cdef Fiber* rest = fibers.waiting
    fibers.waiting, fibers.count = NULL, 0
    while rest != NULL:
        fiber, rest = rest, rest.next
        version = fiber.version
        resume(worker, fibers, fiber)
        moved |= fiber.pause != STUCK or fiber.version != version
    if fibers.count != before:
        add_atomically(&worker.launch.standstill.waiting_blocks, fibers.count - before)
    return moved


cdef bint start_blocks(Worker* worker, Fibers* fibers, int64_t wanted) noexcept nogil:
    """Returns whether it started any."""
    cdef Launch* launch = worker.launch
    cdef Fiber* fiber
    cdef int64_t started = 0
    while started < wanted and has_room(launch):
        if not claim(worker, 1):
            break
        fiber = fibers.idle if fibers.idle != NULL else new_fiber(worker)
        if fiber == NULL:
            stop(launch, OUT_OF_MEMORY)
            break
        fibers.idle, fiber.block = fiber.next, worker.first_block
        resume(worker, fibers, fiber)
        if fiber.pause != ENDED:
            add_atomically(&launch.standstill.waiting_blocks, 1)
        started += 1
    return started > 0


cdef void resume(Worker* worker, Fibers* fibers, Fiber* fiber) noexcept nogil:
    """Runs a block until it ends or waits, and files its fiber accordingly."""
    worker.fiber = fiber
    while not must_stop(worker):
        swapcontext(worker.scheduler, &fiber.context)
        if fiber.pause != RESTING:
            break
    if fiber.pause == ENDED:
        fiber.next, fibers.idle = fibers.idle, fiber
    else:
        fiber.next, fibers.waiting = fibers.waiting, fiber
        fibers.count += 1


cdef inline void suspend(Worker* worker, Pause pause) noexcept nogil:
    worker.fiber.pause = pause
    swapcontext(&worker.fiber.context, worker.scheduler)


cdef void wait_for_memory(Worker* worker, int64_t site, int64_t version) noexcept nogil:
    worker.fiber.site, worker.fiber.version = site, version
    suspend(worker, STUCK)


cdef Fiber* new_fiber(Worker* worker) noexcept nogil:
    cdef size_t scratch_bytes = worker.launch.code.scratch_bytes + SCRATCH_ALIGNMENT_BYTES
    cdef Fiber* fiber = <Fiber*>malloc(sizeof(Fiber) + FIBER_STACK_BYTES + scratch_bytes)
    if fiber != NULL:
        memset(fiber, 0, sizeof(Fiber))
        getcontext(&fiber.context)
        fiber.context.uc_stack.ss_sp, fiber.context.uc_stack.ss_size = fiber + 1, FIBER_STACK_BYTES
        makecontext(  # which passes only ints
            &fiber.context, <void (*)() noexcept nogil>run_on_fiber, 2,
            <uint32_t>(<uint64_t>worker >> 32), <uint32_t><uint64_t>worker,
        )
    return fiber


cdef void run_on_fiber(uint32_t worker_high, uint32_t worker_low) noexcept nogil:
    cdef Worker* worker = <Worker*>(<uint64_t>worker_high << 32 | worker_low)
    cdef Fiber* fiber = worker.fiber
    cdef char* scratch = aligned(<char*>(fiber + 1) + FIBER_STACK_BYTES)
    cdef int64_t blocks_run = 0
    while True:
        fiber.version = 0
        run_blocks(worker, scratch, fiber.block, 1)
        blocks_run += 1
        # A switch costs a system call, so while nobody waits the fiber takes the next block itself.
        if (
            blocks_run % 16
            and fiber.pause == ENDED
            and not load_atomically(&worker.launch.standstill.waiting_blocks)
            and not signals_are_due(worker, now_ns())
            and claim(worker, 1)
        ):
            fiber.block = worker.first_block
        else:
            suspend(worker, ENDED)


cdef void free_fibers(Fiber* fiber) noexcept nogil:
    cdef Fiber* rest
    while fiber != NULL:
        rest = fiber.next
        free(fiber)
        fiber = rest


cdef void note_progress(Launch* launch, int64_t more_threads) noexcept nogil:
    cdef Standstill* standstill = &launch.standstill
    pthread_mutex_lock(&launch.lock)
    add_atomically(&standstill.epoch, 1)
    standstill.threads += more_threads
    standstill.stuck_threads = 0
    if standstill.since_ns and launch.code.synchronises:
        add_atomically(&moving_launches, 1)
    standstill.since_ns = 0
    pthread_mutex_unlock(&launch.lock)


cdef bint note_stuck(Launch* launch, Fibers* fibers, int64_t epoch) noexcept nogil:
    """After a round that began in `epoch` and got no further. Returns whether that holds for every thread."""
    cdef Standstill* standstill = &launch.standstill
    pthread_mutex_lock(&launch.lock)
    if standstill.epoch == epoch != fibers.stuck_epoch:
        fibers.stuck_epoch = epoch
        standstill.stuck_threads += 1
    cdef bint all_are_stuck = standstill.stuck_threads == standstill.threads
    pthread_mutex_unlock(&launch.lock)
    return all_are_stuck


cdef void watch_for_deadlock(Launch* launch, int64_t epoch) noexcept nogil:
    cdef Standstill* standstill = &launch.standstill
    pthread_mutex_lock(&launch.lock)
    if standstill.epoch == epoch:
        if not standstill.since_ns and launch.code.synchronises:
            add_atomically(&moving_launches, -1)
        if not standstill.since_ns or load_atomically(&moving_launches):
            standstill.since_ns = now_ns()
        elif now_ns() - standstill.since_ns > DEADLOCK_NS:
            standstill.is_deadlock = True
            store_atomically(&launch.stop_block, 0)
    pthread_mutex_unlock(&launch.lock)
    sleep_briefly()


cdef void report_deadlock(Launch* launch, Fiber* fiber) noexcept nogil:
    cdef int64_t waiting_blocks = load_atomically(&launch.standstill.waiting_blocks)
    while fiber != NULL:
        record_fault(launch, fiber.block, fiber.site, 0, &waiting_blocks, 1)
        fiber = fiber.next
