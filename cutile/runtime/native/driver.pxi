# The few driver functions that a warm launch calls. Everything else goes through `cuda.bindings`, in `driver.py`.

cdef enum:  # from cuda.h
    ERROR_INVALID_HANDLE = 400
    STREAM_LEGACY = 1
    STREAM_PER_THREAD = 2
    NOT_CAPTURING = 0
    CAPTURING = 1
    POINTER_MEMORY_TYPE = 2
    POINTER_IS_MANAGED = 8
    POINTER_DEVICE_ORDINAL = 9
    MEMORY_HOST = 1
    MEMORY_DEVICE = 2

include "launch_config.pxi"


cdef struct Driver:  # handles are 64-bit integers here
    int (*cuCtxGetCurrent)(uint64_t* context) noexcept nogil
    int (*cuCtxPushCurrent)(uint64_t context) noexcept nogil
    int (*cuCtxPopCurrent)(uint64_t* context) noexcept nogil
    int (*cuPointerGetAttributes)(unsigned count, int* names, void** values, uint64_t address) noexcept nogil
    int (*cuStreamIsCapturing)(uint64_t stream, int* status) noexcept nogil
    int (*cuEventRecord)(uint64_t event, uint64_t stream) noexcept nogil
    int (*cuStreamWaitEvent)(uint64_t stream, uint64_t event, unsigned flags) noexcept nogil
    int (*cuLaunchKernelEx)(LaunchConfig* config, uint64_t function, void** parameters, void** extra) noexcept nogil
    int (*cuTensorMapEncodeTiled)(
        void* tensor_map, int dtype, uint32_t rank, uint64_t address, uint64_t* extents, uint64_t* strides_bytes,
        uint32_t* box, uint32_t* element_strides, int interleave, int swizzle, int l2_promotion, int fill,
    ) noexcept nogil


_DRIVER_FUNCTIONS = (  # in the order of the struct
    "cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuPointerGetAttributes", "cuStreamIsCapturing",
    "cuEventRecord", "cuStreamWaitEvent", "cuLaunchKernelEx", "cuTensorMapEncodeTiled",
)

cdef Driver cu
cdef object driver = None  # the Python module, once the driver has started
cdef dict _cold_modules = {}


cdef object _cold(str name):
    """A module that needs the driver, and so is not imported with this one."""
    if name not in _cold_modules:
        with forks.importing:
            _cold_modules[name] = importlib.import_module("cutile.runtime." + name)
    return _cold_modules[name]


cdef inline int load_driver() except -1:
    global driver
    cdef size_t i
    if driver is None:
        module = _cold("driver")
        for i, name in enumerate(_DRIVER_FUNCTIONS):
            (<void**>&cu)[i] = <void*><uint64_t>module.function_address(name)
        driver = module
    return 0


cdef inline int check(int status, str function) except -1:
    if status:
        raise driver.error(status, function)
    return 0


cdef int capture_status(uint64_t stream) noexcept:
    """-1 if the stream cannot be used now, as the legacy stream cannot while a blocking one is captured."""
    cdef int status
    return -1 if cu.cuStreamIsCapturing(stream, &status) else status


cdef int locate(uint64_t address) except? -1:
    """The device that holds an address: HOST for pinned memory, and UNLOCATED if CUDA does not know it."""
    cdef int memory_type = 0, is_managed = 0, ordinal = 0
    cdef int[3] names = [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL]
    cdef void* values[3]
    values[0], values[1], values[2] = &memory_type, &is_managed, &ordinal
    load_driver()
    check(cu.cuPointerGetAttributes(3, names, values, address), "cuPointerGetAttributes")
    if is_managed:
        return ANY_GPU
    return ordinal if memory_type == MEMORY_DEVICE else HOST if memory_type == MEMORY_HOST else UNLOCATED


@cython.final
cdef class Context:
    """A CUDA context. `driver.py` makes one of these for each that it meets."""

    cdef readonly uint64_t handle
    cdef readonly int ordinal
    cdef readonly tuple capability
    cdef uint64_t event
    cdef bint has_dependent_launch

    def __init__(self, handle, ordinal, capability, event):
        self.handle, self.ordinal, self.capability, self.event = handle, ordinal, capability, event
        self.has_dependent_launch = capability >= (9, 0)

    cdef int order(self, uint64_t earlier, uint64_t later) except -1:
        """One event serves all threads: a wait copies its state, and the GIL is held between the two calls."""
        cdef uint64_t event = self.event
        cdef int status = cu.cuEventRecord(event, earlier)
        if status == ERROR_INVALID_HANDLE:  # managed or pinned memory may come from a stream of another GPU
            event = (<Context>driver.context_of_stream(earlier)).event
            status = cu.cuEventRecord(event, earlier)
        check(status, "cuEventRecord")
        return check(cu.cuStreamWaitEvent(later, event, 0), "cuStreamWaitEvent")


cdef Context _last_context = None


cdef Context context_for(int device, uint64_t stream, uint64_t current):
    """The current context if it is on that device, or else the device's primary one."""
    global _last_context
    if device == ANY_GPU and stream > STREAM_PER_THREAD:
        return driver.context_of_stream(stream)
    if current:
        context = _last_context
        if context is None or context.handle != current:
            context = _last_context = driver.context_with_handle(current)
        if device == ANY_GPU or context.ordinal == device:
            return context
    return driver.primary_context(max(device, 0))
