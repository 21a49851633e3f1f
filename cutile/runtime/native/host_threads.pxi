# The pool of helper threads. A launch runs on its caller's thread, and offers seats to helpers if it is long enough.
# One launch at a time makes that offer; the others run alone until it is their turn.

cdef enum:
    MAX_THREADS = 1024
    SPIN_NS = 300_000  # before a thread sleeps; launches often come in quick succession
    NAP_NS = 10_000_000


cdef struct Pool:
    pthread_mutex_t lock
    pthread_cond_t offered, left
    Launch* launch  # whose seats are on offer
    int64_t seats, helpers


cdef Pool pool
cdef int64_t thread_limit = 1
cdef int64_t usable_cpus = 1


def count_threads():
    """Reads the environment, which needs the GIL, and gives the most threads that a launch will now use."""
    global thread_limit
    cdef char* rest
    cdef char* ours = getenv("CUTILE_NUM_THREADS")
    cdef char* openmp = getenv("OMP_NUM_THREADS")
    cdef int64_t count = 0
    if ours != NULL and ours[0]:
        count = strtol(ours, &rest, 10)
        if count < 1 or rest[0]:
            raise ValueError(f"CUTILE_NUM_THREADS must be a positive integer, got {os.fsdecode(<bytes>ours)!r}")
    elif openmp != NULL:
        count = strtol(openmp, NULL, 10)  # the first of a list
    thread_limit = min(count if count > 0 else usable_cpus, <int64_t>MAX_THREADS)
    return thread_limit


cdef void empty_pool() noexcept nogil:
    """Also for a forked child, which has none of its parent's other threads or their launches."""
    global moving_launches, synchronising_launches, interpreted_launches
    memset(&pool, 0, sizeof(Pool))
    pthread_mutex_init(&pool.lock, NULL)
    pthread_cond_init(&pool.offered, NULL)
    pthread_cond_init(&pool.left, NULL)
    moving_launches = synchronising_launches = 0
    interpreted_launches = interpreted_on_this_thread


cdef void invite_helpers(Launch* launch) noexcept nogil:
    cdef pthread_t thread
    cdef int64_t unclaimed = launch.blocks - max(load_atomically(&launch.next_block), 1)
    cdef int64_t seat, seats = min(thread_limit - 1, unclaimed)
    if seats < 1:
        return
    pthread_mutex_lock(&pool.lock)
    if pool.launch == NULL:
        while pool.helpers < seats and pthread_create(&thread, NULL, help_launches, NULL) == 0:
            pthread_detach(thread)
            pool.helpers += 1
        pool.launch = launch
        store_atomically(&launch.threads, seats + 1)
        store_atomically(&pool.seats, seats)
        for seat in range(seats):
            pthread_cond_signal(&pool.offered)
    pthread_mutex_unlock(&pool.lock)


cdef void dismiss_helpers(Worker* caller) noexcept nogil:
    """Waits only for those that came."""
    cdef timespec deadline
    cdef Launch* launch = caller.launch
    cdef int64_t started_ns = now_ns()
    pthread_mutex_lock(&pool.lock)
    pool.launch = NULL
    store_atomically(&pool.seats, 0)
    pthread_mutex_unlock(&pool.lock)
    while load_atomically(&launch.helpers_inside) and now_ns() - started_ns < SPIN_NS:
        sched_yield()
    while load_atomically(&launch.helpers_inside):
        clock_gettime(CLOCK_REALTIME, &deadline)
        deadline.tv_sec += (deadline.tv_nsec + NAP_NS) // 1_000_000_000
        deadline.tv_nsec = (deadline.tv_nsec + NAP_NS) % 1_000_000_000
        pthread_mutex_lock(&pool.lock)
        if launch.helpers_inside:
            pthread_cond_timedwait(&pool.left, &pool.lock, &deadline)
        pthread_mutex_unlock(&pool.lock)
        must_stop(caller)


cdef void* help_launches(void* unused) noexcept nogil:
    cdef Worker worker
    while True:
        memset(&worker, 0, sizeof(Worker))
        worker.launch = take_seat()
        work(&worker)
        pthread_mutex_lock(&pool.lock)
        add_atomically(&worker.launch.helpers_inside, -1)  # from here on the launch may be gone
        pthread_cond_broadcast(&pool.left)
        pthread_mutex_unlock(&pool.lock)


cdef Launch* take_seat() noexcept nogil:
    cdef int64_t started_ns = now_ns()
    while not load_atomically(&pool.seats) and now_ns() - started_ns < SPIN_NS:
        sched_yield()
    pthread_mutex_lock(&pool.lock)
    while not pool.seats:
        pthread_cond_wait(&pool.offered, &pool.lock)
    cdef Launch* launch = pool.launch
    add_atomically(&pool.seats, -1)
    add_atomically(&launch.helpers_inside, 1)
    pthread_mutex_unlock(&pool.lock)
    return launch


def _count_usable_cpus():
    global usable_cpus
    usable_cpus = len(os.sched_getaffinity(0))


empty_pool()
pthread_atfork(NULL, NULL, empty_pool)
_count_usable_cpus()
os.register_at_fork(after_in_child=_count_usable_cpus)
