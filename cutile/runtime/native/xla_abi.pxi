# What the handlers use of XLA's FFI (xla/ffi/api/c_api.h), so that building needs no JAX.
# XLA only ever appends to these structs, and the fields after those that we use are left out.

cdef enum:
    API_MAJOR = 0
    API_MINOR = 3
    METADATA_EXTENSION = 1
    COMMAND_BUFFER_COMPATIBLE = 1  # XLA may capture the call in a CUDA graph
    EXECUTE = 3
    INTERNAL_ERROR = 13

ctypedef void Error


cdef struct Extension:
    size_t struct_size
    int kind
    Extension* next


cdef struct Header:
    size_t struct_size
    Extension* extension


cdef struct Version:
    Header header
    int major_version, minor_version


cdef struct Metadata:
    size_t struct_size
    Version version
    uint32_t traits


cdef struct MetadataExtension:
    Extension base
    Metadata* metadata


cdef struct ErrorRequest:
    Header header
    const char* message
    int code


cdef struct StreamRequest:
    Header header
    void* execution_context
    uint64_t stream


cdef struct Api:
    Header header
    Version version
    void* internal_api
    Error* (*create_error)(ErrorRequest* request) noexcept nogil
    void* get_error_message
    void* destroy_error
    void* register_handler
    Error* (*get_stream)(StreamRequest* request) noexcept nogil


cdef struct Buffer:
    Header header
    int dtype
    uint64_t address
    int64_t rank
    int64_t* extents


cdef struct Buffers:
    Header header
    int64_t count
    int* kinds
    Buffer** items


cdef struct ByteSpan:
    const char* start
    size_t size


cdef struct Attributes:
    Header header
    int64_t count
    int* kinds
    ByteSpan** names
    ByteSpan** strings


cdef struct CallFrame:
    Header header
    Api* api
    void* execution_context
    int stage
    Buffers operands
    Buffers results
    Attributes attributes


cdef bint answer_metadata(CallFrame* frame, uint32_t traits) noexcept nogil:
    """Whether the call only asks about the handler, as one does when it is registered."""
    if frame.header.extension == NULL or frame.header.extension.kind != METADATA_EXTENSION:
        return False
    cdef Metadata* metadata = (<MetadataExtension*>frame.header.extension).metadata
    metadata.version = Version(Header(sizeof(Version), NULL), API_MAJOR, API_MINOR)
    metadata.traits = traits
    return True


cdef Error* new_error(CallFrame* frame, const char* message) noexcept nogil:
    cdef ErrorRequest request = ErrorRequest(Header(sizeof(ErrorRequest), NULL), message, INTERNAL_ERROR)
    return frame.api.create_error(&request)


cdef Error* get_stream(CallFrame* frame, uint64_t* stream) noexcept nogil:
    cdef StreamRequest request = StreamRequest(Header(sizeof(StreamRequest), NULL), frame.execution_context, 0)
    cdef Error* error = frame.api.get_stream(&request)
    stream[0] = request.stream
    return error


cdef inline ByteSpan* sole_attribute(CallFrame* frame) noexcept nogil:
    return frame.attributes.strings[0]


cdef inline Buffer* buffer_at(CallFrame* frame, int64_t index) noexcept nogil:
    """The operands are counted first, and then the results."""
    if index < frame.operands.count:
        return frame.operands.items[index]
    return frame.results.items[index - frame.operands.count]


cdef inline uint64_t buffer_address(CallFrame* frame, int64_t index) noexcept nogil:
    return buffer_at(frame, index).address
