# A growable buffer of 64-bit words. Launches reuse these, so a warm one allocates none.

cdef struct Words:
    uint64_t* data
    size_t size
    size_t capacity


cdef inline uint64_t* extend(Words* words, size_t count) except NULL:
    """Appends uninitialised words and points at them. Pointers to earlier words become invalid."""
    if words.size + count >= words.capacity:
        _grow(words, 2 * (words.size + count) + 64)
    words.size += count
    return words.data + words.size - count


cdef int _grow(Words* words, size_t capacity) except -1:
    cdef void* data = PyMem_Realloc(words.data, capacity * sizeof(uint64_t))
    if data == NULL:
        raise MemoryError
    words.data, words.capacity = <uint64_t*>data, capacity
    return 0


cdef inline int push(Words* words, uint64_t word) except -1:
    extend(words, 1)[0] = word
    return 0


cdef inline bytes bytes_of(Words* words):
    return PyBytes_FromStringAndSize(<char*>words.data, words.size * sizeof(uint64_t))


cdef inline bint holds_bytes(Words* words, bytes content) noexcept:
    cdef size_t size_bytes = words.size * sizeof(uint64_t)
    return <size_t>len(content) == size_bytes and memcmp(words.data, PyBytes_AS_STRING(content), size_bytes) == 0
