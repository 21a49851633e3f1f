# What `host.pyx` needs of the C library and the compiler.

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t* thread, void* attributes, void* (*body)(void*) noexcept nogil, void* argument)
    int pthread_detach(pthread_t thread)
    int pthread_atfork(void* before, void* in_parent, void (*in_child)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t* mutex, void* attributes)
    int pthread_mutex_destroy(pthread_mutex_t* mutex)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    int pthread_cond_init(pthread_cond_t* condition, void* attributes)
    int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex)
    int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex, const timespec* deadline)
    int pthread_cond_broadcast(pthread_cond_t* condition)
    int pthread_cond_signal(pthread_cond_t* condition)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "<ucontext.h>" nogil:
    ctypedef struct stack_t:
        void* ss_sp
        size_t ss_size
    ctypedef struct ucontext_t:
        stack_t uc_stack
    int getcontext(ucontext_t* context)
    void makecontext(ucontext_t* context, void (*body)() noexcept nogil, int argument_count, ...)
    int swapcontext(ucontext_t* old, const ucontext_t* new)

cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    const fenv_t* FE_DFL_ENV
    int FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD
    int fegetenv(fenv_t* environment)
    int fesetenv(const fenv_t* environment)
    int fesetround(int mode)

cdef extern from * nogil:
    """
    #define load_atomically(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
    #define store_atomically(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
    #define add_atomically(place, value) __atomic_fetch_add(place, value, __ATOMIC_SEQ_CST)
    #define swap_if_unchanged(place, seen, new) __atomic_compare_exchange(place, seen, new, 0, __ATOMIC_SEQ_CST, 0)
    static __thread int64_t interpreted_on_this_thread;
    """
    int64_t interpreted_on_this_thread
    int64_t load_atomically(int64_t* place)
    void store_atomically(int64_t* place, int64_t value)
    int64_t add_atomically(int64_t* place, int64_t value)
    uint32_t add_32_atomically "add_atomically"(uint32_t* place, uint32_t value)
    bint swap_if_unchanged(...)  # or else updates what was seen
    void* on_stack "__builtin_alloca"(size_t size_bytes)
    int PyErr_CheckSignals()


cdef inline int64_t now_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1_000_000_000 + now.tv_nsec


cdef inline void sleep_briefly() noexcept nogil:
    cdef timespec duration = timespec(0, 100_000)
    nanosleep(&duration, NULL)
