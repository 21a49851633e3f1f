# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The handlers of XLA's custom calls. Their one attribute is a plan, which `xla_plans.py` writes and reads.

A handler enters Python once for each plan and context, to load the binary. After that only a fault brings it back,
or a kernel that is interpreted.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc
from libc.string cimport memcmp, memcpy, memset

cdef extern from *:
    void* on_stack "__builtin_alloca"(size_t size_bytes) nogil
    void* load_atomically "__atomic_load_n"(void** place, int order) nogil
    void store_atomically "__atomic_store_n"(void** place, void* value, int order) nogil
    int ACQUIRE "__ATOMIC_ACQUIRE"
    int RELEASE "__ATOMIC_RELEASE"

from cutile.runtime import driver, xla_plans
from cutile.runtime.native import host

include "host_abi.pxi"
include "launch_config.pxi"
include "xla_abi.pxi"

cdef enum:
    DIGEST_BYTES = 32  # a plan starts with one
    BUCKETS = 256
    HOST = 0  # in place of a context
    BUFFER_ALIGNMENT_BYTES = 16
    TMA_MAX_RANK = 5
    TENSOR_MAP_BYTES = 128
    TENSOR_MAP_ALIGNMENT_BYTES = 64
    L2_PROMOTION_128_BYTES = 2


cdef struct Driver:
    int (*cuStreamGetCtx)(uint64_t stream, uint64_t* context) noexcept nogil
    int (*cuCtxPushCurrent)(uint64_t context) noexcept nogil
    int (*cuCtxPopCurrent)(uint64_t* context) noexcept nogil
    int (*cuLaunchKernelEx)(LaunchConfig* config, uint64_t function, void** parameters, void** extra) noexcept nogil
    int (*cuTensorMapEncodeTiled)(
        void* tensor_map, int dtype, uint32_t rank, uint64_t address, uint64_t* extents, uint64_t* strides_bytes,
        uint32_t* box, uint32_t* element_strides, int interleave, int swizzle, int l2_promotion, int fill,
    ) noexcept nogil


_DRIVER_FUNCTIONS = (  # in the order of the struct
    "cuStreamGetCtx", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuLaunchKernelEx", "cuTensorMapEncodeTiled",
)


cdef struct TensorMap:  # shapes are static, so only the address is missing
    int position, dtype, swizzle, rank
    uint64_t extents[TMA_MAX_RANK]
    uint64_t strides_bytes[TMA_MAX_RANK]
    uint32_t box[TMA_MAX_RANK]


cdef struct Launch:  # a plan, loaded in one context; it never changes and is never freed
    Launch* next
    char digest[DIGEST_BYTES]
    uint64_t context, function
    LaunchConfig config  # without a stream or attributes
    unsigned logical_grid[3]
    unsigned spread
    size_t word_count, map_count
    uint64_t* words
    int* buffers  # for each word, the buffer whose address it is, or -1
    TensorMap* maps


cdef RunOnHost run_on_host = <RunOnHost><void*><uint64_t>host.RUN_ADDRESS
cdef Driver cu
cdef void* driver_if_loaded = NULL
cdef void* launches[BUCKETS]  # lists that grow at the head, under the GIL


cdef Error* on_gpu(CallFrame* frame) noexcept nogil:
    cdef uint64_t stream = 0, context = 0
    if answer_metadata(frame, COMMAND_BUFFER_COMPATIBLE):
        return NULL
    cdef Error* error = get_stream(frame, &stream)
    if error == NULL and load_atomically(&driver_if_loaded, ACQUIRE) == NULL:
        error = _load_driver(frame)
    if error == NULL:
        error = _check(frame, cu.cuStreamGetCtx(stream, &context), "cuStreamGetCtx")
    if error == NULL and _find(frame, context) == NULL:
        error = _load(frame, context)
    # XLA initialises every call before it executes any, so no binary is loaded while a collective is waiting.
    if error != NULL or frame.stage != EXECUTE:
        return error
    error = _check(frame, cu.cuCtxPushCurrent(context), "cuCtxPushCurrent")
    if error == NULL:
        error = _enqueue(frame, _find(frame, context), stream)
        cu.cuCtxPopCurrent(&context)
    return error


cdef inline void** _bucket(CallFrame* frame) noexcept nogil:
    return &launches[<uint8_t>sole_attribute(frame).start[0]]


cdef Launch* _find(CallFrame* frame, uint64_t context) noexcept nogil:
    cdef const char* digest = sole_attribute(frame).start
    cdef Launch* launch = <Launch*>load_atomically(_bucket(frame), ACQUIRE)
    while launch != NULL and (launch.context != context or memcmp(launch.digest, digest, DIGEST_BYTES)):
        launch = launch.next
    return launch


cdef Error* _enqueue(CallFrame* frame, Launch* launch, uint64_t stream) noexcept nogil:
    cdef size_t i
    cdef int status
    cdef TensorMap* wanted
    cdef uint32_t[TMA_MAX_RANK] element_strides = [1, 1, 1, 1, 1]
    cdef LaunchAttribute attribute
    cdef LaunchConfig config = launch.config
    if not (config.grid[0] and config.grid[1] and config.grid[2]):
        return NULL
    cdef uint64_t* words = <uint64_t*>on_stack(launch.word_count * sizeof(uint64_t))
    cdef void** parameters = <void**>on_stack((launch.word_count + launch.map_count + 3) * sizeof(void*))
    cdef char* encoded = <char*>on_stack(launch.map_count * TENSOR_MAP_BYTES + TENSOR_MAP_ALIGNMENT_BYTES)
    encoded += -<uint64_t>encoded % TENSOR_MAP_ALIGNMENT_BYTES
    for i in range(launch.word_count):
        words[i], parameters[i] = launch.words[i], &words[i]
        if launch.buffers[i] >= 0:
            words[i] = buffer_address(frame, launch.buffers[i])
            if words[i] % BUFFER_ALIGNMENT_BYTES:
                return new_error(frame, "An array is not aligned to 16 bytes; copy it with jnp.array")
    for i in range(launch.map_count):
        wanted = &launch.maps[i]
        parameters[launch.word_count + i] = encoded + i * TENSOR_MAP_BYTES
        status = cu.cuTensorMapEncodeTiled(
            parameters[launch.word_count + i], wanted.dtype, wanted.rank, words[wanted.position], wanted.extents,
            wanted.strides_bytes, wanted.box, element_strides, 0, wanted.swizzle, L2_PROMOTION_128_BYTES, 0,
        )
        if status:
            return _check(frame, status, "cuTensorMapEncodeTiled")
    for i in range(3):
        parameters[launch.word_count + launch.map_count + i] = &launch.logical_grid[i]  # for a persistent kernel
    config.stream, config.attributes = stream, &attribute
    if launch.spread > 1:
        add_attribute(&config, CLUSTER_DIMENSION, launch.spread)
    return _check(frame, cu.cuLaunchKernelEx(&config, launch.function, parameters, NULL), "cuLaunchKernelEx")


cdef inline Error* _check(CallFrame* frame, int status, const char* function) noexcept nogil:
    if status == 0:
        return NULL
    with gil:
        return _report(frame, driver.error(status, function.decode()))


cdef Error* _report(CallFrame* frame, exception) noexcept:
    return new_error(frame, f"{type(exception).__name__}: {exception}".encode(errors="replace"))


cdef bytes _plan_of(CallFrame* frame):
    return PyBytes_FromStringAndSize(sole_attribute(frame).start, sole_attribute(frame).size)


cdef Error* _load_driver(CallFrame* frame) noexcept with gil:
    cdef size_t i
    try:
        for i, name in enumerate(_DRIVER_FUNCTIONS):
            (<void**>&cu)[i] = <void*><uint64_t>driver.function_address(name)
    except BaseException as exception:
        return _report(frame, exception)
    store_atomically(&driver_if_loaded, &cu, RELEASE)
    return NULL


cdef Error* _load(CallFrame* frame, uint64_t context) noexcept with gil:
    cdef Launch* launch
    try:
        plan = _plan_of(frame)
        launch = _as_struct(xla_plans.load_for_cpu(plan) if context == HOST else xla_plans.load(plan, context))
    except BaseException as exception:
        return _report(frame, exception)
    memcpy(launch.digest, sole_attribute(frame).start, DIGEST_BYTES)
    launch.context, launch.next = context, <Launch*>_bucket(frame)[0]
    store_atomically(_bucket(frame), launch, RELEASE)
    return NULL


cdef Launch* _as_struct(loaded) except NULL:
    cdef size_t i
    cdef int axis
    cdef Launch* launch = <Launch*>_allocate(1, sizeof(Launch))
    launch.function, launch.logical_grid, launch.spread = loaded.function, loaded.binding.grid, loaded.spread
    launch.config.grid = loaded.grid
    launch.config.block = [loaded.threads, 1, 1]
    launch.config.shared_bytes = loaded.shared_bytes
    launch.word_count, launch.map_count = len(loaded.binding.words), len(loaded.tensor_maps)
    launch.words = <uint64_t*>_allocate(launch.word_count, sizeof(uint64_t))
    launch.buffers = <int*>_allocate(launch.word_count, sizeof(int))
    launch.maps = <TensorMap*>_allocate(launch.map_count, sizeof(TensorMap))
    for i in range(launch.word_count):
        launch.words[i], launch.buffers[i] = loaded.binding.words[i], loaded.binding.buffers[i]
    for i, wanted in enumerate(loaded.tensor_maps):
        launch.maps[i].position, launch.maps[i].rank = wanted.position, len(wanted.box)
        launch.maps[i].dtype, launch.maps[i].swizzle = wanted.dtype, wanted.swizzle
        for axis in range(len(wanted.box)):
            launch.maps[i].extents[axis], launch.maps[i].box[axis] = wanted.extents[axis], wanted.box[axis]
        for axis in range(len(wanted.strides_bytes)):
            launch.maps[i].strides_bytes[axis] = wanted.strides_bytes[axis]
    return launch


cdef void* _allocate(size_t count, size_t item_bytes) except NULL:
    cdef void* memory = calloc(count or 1, item_bytes)
    if memory == NULL:
        raise MemoryError
    return memory


cdef Error* on_cpu(CallFrame* frame) noexcept nogil:
    cdef Fault fault
    cdef size_t i
    if answer_metadata(frame, 0):
        return NULL
    cdef Error* error = _load(frame, HOST) if _find(frame, HOST) == NULL else NULL
    cdef Launch* launch = _find(frame, HOST)
    if error != NULL or not (launch.logical_grid[0] and launch.logical_grid[1] and launch.logical_grid[2]):
        return error
    if not launch.function:
        return _run_in_python(frame)
    cdef uint64_t* words = <uint64_t*>on_stack(launch.word_count * sizeof(uint64_t))
    for i in range(launch.word_count):
        words[i] = launch.words[i] if launch.buffers[i] < 0 else buffer_address(frame, launch.buffers[i])
    cdef Outcome outcome = run_on_host(<void*>launch.function, launch.logical_grid, words, &fault, False)
    if outcome == OUT_OF_MEMORY:
        return new_error(frame, "MemoryError: there is no memory for the kernel's tiles")
    return _report_fault(frame, &fault) if outcome == FAULTED else NULL


cdef Error* _report_fault(CallFrame* frame, Fault* fault) noexcept with gil:
    try:
        raise xla_plans.fault_on_cpu(_plan_of(frame), PyBytes_FromStringAndSize(<char*>fault, sizeof(Fault)))
    except BaseException as exception:
        return _report(frame, exception)


cdef Error* _run_in_python(CallFrame* frame) noexcept with gil:
    try:
        addresses = [buffer_address(frame, i) for i in range(frame.operands.count + frame.results.count)]
        xla_plans.run_on_cpu(_plan_of(frame), addresses)
    except BaseException as exception:
        return _report(frame, exception)
    return NULL


CPU_HANDLER = PyCapsule_New(<void*>on_cpu, NULL, NULL)
GPU_HANDLER = PyCapsule_New(<void*>on_gpu, NULL, NULL)

include "xla_exported.pxi"
