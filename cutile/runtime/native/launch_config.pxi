# The arguments of cuLaunchKernelEx, from cuda.h.

cdef enum:
    CLUSTER_DIMENSION = 4
    PROGRAMMATIC_STREAM_SERIALIZATION = 6


cdef struct LaunchAttribute:
    int id
    int padding
    int value[16]


cdef struct LaunchConfig:
    unsigned grid[3]
    unsigned block[3]
    unsigned shared_bytes
    uint64_t stream
    LaunchAttribute* attributes
    unsigned attribute_count


cdef inline void add_attribute(LaunchConfig* config, int name, int value) noexcept nogil:
    """`config.attributes` must have room. A cluster extends along x."""
    cdef LaunchAttribute* attribute = &config.attributes[config.attribute_count]
    memset(attribute, 0, sizeof(LaunchAttribute))
    attribute.id, attribute.value[0] = name, value
    if name == CLUSTER_DIMENSION:
        attribute.value[1] = attribute.value[2] = 1
    config.attribute_count += 1
