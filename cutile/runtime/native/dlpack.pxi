# The structs of DLPack 1.3. A test holds their layout against the official header.

cdef enum:
    DL_CPU = 1
    DL_CUDA = 2
    DL_CUDA_HOST = 3
    DL_CUDA_MANAGED = 13

    DL_COMPLEX = 5

    DL_READ_ONLY = 1
    DL_COPIED = 2
    DL_SUBBYTE_PADDED = 4


cdef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset


cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* context
    void* deleter
    uint64_t flags
    DLTensor tensor


cdef struct DLPackExchangeAPI:
    uint32_t major
    uint32_t minor
    void* previous
    void* allocator
    void* managed_from_object
    void* managed_to_object
    int (*tensor_from_object)(void* array, DLTensor* tensor) except -1
    int (*current_stream)(int32_t device_type, int32_t device_id, void** stream) except -1


cdef DLPackExchangeAPI* exchange_api(capsule) except NULL:
    cdef DLPackExchangeAPI* api = <DLPackExchangeAPI*>PyCapsule_GetPointer(capsule, b"dlpack_exchange_api")
    while api != NULL and api.major != 1:
        api = <DLPackExchangeAPI*>api.previous
    if api == NULL or api.tensor_from_object == NULL or api.current_stream == NULL:
        raise ValueError("its library offers no complete version 1 of DLPack's exchange API")
    return api


cdef int view_from_capsule(View* view, capsule) except -1:
    """The capsule stays unconsumed, so its own destructor runs the deleter when it is dropped."""
    cdef DLManagedTensorVersioned* managed
    if PyCapsule_IsValid(capsule, b"dltensor"):
        return view_from_tensor(view, <DLTensor*>PyCapsule_GetPointer(capsule, b"dltensor"), 0)
    if not PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        raise TypeError(f"its __dlpack__ returned {capsule!r}, which is not an unused DLPack capsule")
    managed = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, b"dltensor_versioned")
    if managed.major != 1:
        raise ValueError(f"it was exported in DLPack version {managed.major}, but version 1 was asked for")
    return view_from_tensor(view, &managed.tensor, managed.flags)


cdef int view_from_tensor(View* view, DLTensor* tensor, uint64_t flags) except -1:
    cdef int axis
    set_rank(view, tensor.ndim)
    if tensor.ndim and tensor.shape == NULL:
        raise ValueError("its DLPack tensor has axes but no shape")
    view.address = <uint64_t>tensor.data + tensor.byte_offset if tensor.data != NULL else 0
    view.device = _device_of(tensor)
    view.dtype = _dtype_of(tensor, flags)
    if flags & (DL_READ_ONLY | DL_COPIED):
        view.flags |= READ_ONLY
    for axis in range(view.ndim):
        view.shape[axis] = tensor.shape[axis]
        view.strides[axis] = tensor.strides[axis] if tensor.strides != NULL else 0
    if tensor.strides == NULL:
        set_row_major_strides(view)
    if tensor.lanes == 2:
        _split_pairs(view)
    return 0


cdef inline int _device_of(DLTensor* tensor) except? -1:
    if tensor.device_type == DL_CUDA and tensor.device_id >= 0:
        return tensor.device_id
    if tensor.device_type == DL_CPU or tensor.device_type == DL_CUDA_HOST:
        return HOST
    if tensor.device_type == DL_CUDA_MANAGED:
        return ANY_GPU
    raise ValueError(f"it is on DLPack device ({tensor.device_type}, {tensor.device_id}), not the CPU or a CUDA GPU")


cdef int8_t _dtype_numbers[32][256]  # by DLPack's code and bits
memset(_dtype_numbers, -1, sizeof(_dtype_numbers))
for (_code, _bits), _dtype in array_dtypes.BY_DLPACK_CODE.items():
    _dtype_numbers[_code][_bits] = DTYPES.index(_dtype)


cdef inline int _dtype_of(DLTensor* tensor, uint64_t flags) except -1:
    cdef int number = _dtype_numbers[tensor.code][tensor.bits] if tensor.code < 32 else -1
    if number < 0 or not (tensor.lanes == 1 or tensor.lanes == 2 and tensor.bits == 4):
        raise TypeError(
            f"kernels cannot take its dtype (DLPack code {tensor.code}, {tensor.bits} bits, {tensor.lanes} lanes)"
        )
    if tensor.bits == 4 and flags & DL_SUBBYTE_PADDED:
        return DTYPES.index(array_dtypes.UNPACKED[DTYPES[number]])
    return number


cdef int _split_pairs(View* view) except -1:
    """Counts 4-bit elements where the producer counted pairs. They lie along the last axis of stride 1."""
    cdef int axis, packed = -1
    for axis in range(view.ndim):
        if view.strides[axis] == 1 and (view.shape[axis] != 1 or packed < 0 or view.shape[packed] == 1):
            packed = axis
    if packed < 0:
        raise ValueError("it holds pairs of 4-bit elements, but no axis has stride 1; make it contiguous")
    for axis in range(view.ndim):
        if axis == packed:
            view.shape[axis] = checked_product(view.shape[axis], 2)
        else:
            view.strides[axis] = checked_product(view.strides[axis], 2)
    return 0
