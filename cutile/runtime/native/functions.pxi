# Launching a loaded entry point as its `LaunchRecipe` says.

cdef enum:
    TMA_MAX_RANK = 5
    TENSOR_MAP_WORDS = 16
    TENSOR_MAP_ALIGNMENT_BYTES = 64
    REMEMBERED_TENSOR_MAPS = 16  # for each recipe: one kernel often serves the same few arrays in turn
    L2_PROMOTION_128_BYTES = 2


cdef struct Operand:
    int position  # of a binary parameter, or -1
    int64_t constant


cdef struct TensorMap:
    uint64_t address  # these three decide whether `encoded` can be reused
    uint64_t extents[TMA_MAX_RANK]
    uint64_t strides_bytes[TMA_MAX_RANK - 1]
    uint64_t encoded[TENSOR_MAP_WORDS]


@cython.final
cdef class TensorMapEncoder:
    cdef int dtype, element_bytes, rank, swizzle
    cdef Operand address
    cdef Operand extents[TMA_MAX_RANK]
    cdef Operand strides[TMA_MAX_RANK - 1]
    cdef uint32_t box[TMA_MAX_RANK]
    cdef TensorMap remembered[REMEMBERED_TENSOR_MAPS]

    def __init__(self, recipe, int dtype, int swizzle):
        """`dtype` and `swizzle` are the driver's codes for the recipe's."""
        cdef int axis
        assert len(recipe.strides) + 1 == len(recipe.extents) == len(recipe.box) <= TMA_MAX_RANK
        self.dtype, self.swizzle = dtype, swizzle
        self.element_bytes, self.rank = recipe.dtype.size_bytes, len(recipe.box)
        self.address = _operand(recipe.address)
        for axis in range(self.rank):
            self.extents[axis], self.box[axis] = _operand(recipe.extents[axis]), recipe.box[axis]
        for axis in range(self.rank - 1):
            self.strides[axis] = _operand(recipe.strides[axis])

    cdef int encode(self, uint64_t* parameters, uint64_t* encoded) except -1:
        cdef int axis
        cdef TensorMap wanted
        cdef size_t inputs_bytes = sizeof(TensorMap) - sizeof(wanted.encoded)
        memset(&wanted, 0, inputs_bytes)
        wanted.address = _value(self.address, parameters)
        for axis in range(self.rank):
            wanted.extents[axis] = _value(self.extents[axis], parameters)
        for axis in range(self.rank - 1):
            wanted.strides_bytes[axis] = _value(self.strides[axis], parameters) * self.element_bytes
        cdef uint64_t mixed = wanted.address * <uint64_t>0x9E3779B97F4A7C15ULL  # Fibonacci hashing
        cdef TensorMap* known = &self.remembered[(mixed >> 56) % REMEMBERED_TENSOR_MAPS]
        if known.address == 0 or memcmp(known, &wanted, inputs_bytes):
            self._ask_driver(&wanted)
            known[0] = wanted
        memcpy(encoded, known.encoded, sizeof(known.encoded))
        return 0

    cdef int _ask_driver(self, TensorMap* wanted) except -1:
        cdef uint32_t[TMA_MAX_RANK] element_strides = [1, 1, 1, 1, 1]
        cdef char room[8 * TENSOR_MAP_WORDS + TENSOR_MAP_ALIGNMENT_BYTES]
        cdef char* aligned = room + -<uint64_t>room % TENSOR_MAP_ALIGNMENT_BYTES
        cdef int status = cu.cuTensorMapEncodeTiled(
            aligned, self.dtype, self.rank, wanted.address, wanted.extents, wanted.strides_bytes,
            self.box, element_strides, 0, self.swizzle, L2_PROMOTION_128_BYTES, 0,
        )
        memcpy(wanted.encoded, aligned, sizeof(wanted.encoded))
        return check(status, "cuTensorMapEncodeTiled")


cdef Operand _operand(source) except *:
    return Operand(-1, source) if isinstance(source, int) else Operand(source.position, 0)


cdef inline uint64_t _value(Operand operand, uint64_t* parameters) noexcept:
    return operand.constant if operand.position < 0 else parameters[operand.position]


cdef enum:
    MAX_SPREAD = 8


@cython.final
cdef class Function:
    """An entry point that is loaded in one context."""

    cdef readonly uint64_t handle
    cdef readonly object recipe
    cdef uint64_t most_blocks  # that a persistent kernel is started with; 0 for any other
    cdef uint64_t[MAX_SPREAD + 1] most_clusters  # for each size, the largest grid whose blocks are spread that far
    cdef unsigned threads, shared_bytes, cluster_blocks, packed_blocks, split_blocks, max_spread
    cdef tuple encoders
    cdef Function for_small_grids
    cdef uint64_t small_grid_blocks

    def __init__(self, handle, recipe, most_blocks, most_clusters, encoders):
        self.handle, self.recipe, self.most_blocks = handle, recipe, most_blocks
        self.threads, self.shared_bytes, self.cluster_blocks = recipe.threads, recipe.shared_bytes, recipe.cluster_blocks
        self.packed_blocks, self.split_blocks = recipe.packed_blocks, recipe.split_blocks
        self.max_spread = max(most_clusters, default=1)
        for size, count in most_clusters.items():
            self.most_clusters[size] = count
        self.encoders = tuple(encoders)

    def prefer(self, Function other, uint64_t up_to_blocks):
        """Makes another entry point run the grids of so few logical blocks."""
        self.for_small_grids, self.small_grid_blocks = other, up_to_blocks

    cdef inline bint _is_small(self, unsigned* grid) noexcept:
        return self.small_grid_blocks and <uint64_t>grid[0] * grid[1] * grid[2] <= self.small_grid_blocks

    def launch_of(self, grid):
        """The entry point's handle, and the hardware's grid, threads, shared bytes and spread, for a logical grid."""
        cdef LaunchConfig config
        cdef unsigned[3] extents = grid
        if self._is_small(extents):
            return self.for_small_grids.launch_of(grid)
        spread = self._configure(&config, extents)
        return self.handle, tuple(config.grid), config.block[0], config.shared_bytes, spread

    cdef unsigned _configure(self, LaunchConfig* config, unsigned* grid) except 0:
        """Gives the size of the cluster that each logical block is spread over."""
        cdef uint64_t blocks = <uint64_t>grid[0] * grid[1] * grid[2]
        cdef uint64_t count = blocks * self.split_blocks
        cdef unsigned spread = self.max_spread
        while spread > 1 and blocks > self.most_clusters[spread]:
            spread -= 1
        config.grid[0], config.grid[1], config.grid[2] = grid[0] * spread, grid[1], grid[2]
        config.block[0], config.block[1], config.block[2] = self.threads, 1, 1
        config.shared_bytes = self.shared_bytes
        if spread > 1:  # a cluster works on one logical block
            blocks *= spread
        elif self.most_blocks:
            blocks = (count + self.packed_blocks - 1) // self.packed_blocks
            blocks = min((blocks + self.cluster_blocks - 1) // self.cluster_blocks * self.cluster_blocks, self.most_blocks)
        if self.most_blocks:
            if count + blocks * self.packed_blocks > INT32_MAX:  # its counter steps past the end once
                raise refusals.too_many_blocks(self.recipe.symbol, count // self.split_blocks)
            config.grid[0], config.grid[1], config.grid[2] = blocks, 1, 1
        return spread

    cdef int enqueue(self, Arguments arguments, unsigned* grid, bint is_dependent) except -1:
        cdef int status
        cdef LaunchAttribute[2] attributes
        cdef LaunchConfig config
        if self._is_small(grid):
            return self.for_small_grids.enqueue(arguments, grid, is_dependent)
        cdef void** pointers = self._point_at_parameters(arguments, grid)
        cdef unsigned spread = self._configure(&config, grid)
        config.stream, config.attributes, config.attribute_count = arguments.stream, attributes, 0
        if spread > 1:
            add_attribute(&config, CLUSTER_DIMENSION, spread)
        if is_dependent:
            add_attribute(&config, PROGRAMMATIC_STREAM_SERIALIZATION, 1)
        with nogil:  # a full queue blocks, and what it waits for may be a Python callback
            status = cu.cuLaunchKernelEx(&config, self.handle, pointers, NULL)
        return check(status, "cuLaunchKernelEx")

    cdef void** _point_at_parameters(self, Arguments arguments, unsigned* grid) except NULL:
        cdef size_t i, count = arguments.parameters.size, maps = len(self.encoders)
        cdef uint64_t* encoded = extend(&arguments.parameters, maps * TENSOR_MAP_WORDS)
        arguments.scratch.size = 0
        cdef void** pointers = <void**>extend(&arguments.scratch, count + maps + 3)
        for i in range(count):
            pointers[i] = &arguments.parameters.data[i]
        for i in range(maps):
            (<TensorMapEncoder>self.encoders[i]).encode(arguments.parameters.data, encoded + i * TENSOR_MAP_WORDS)
            pointers[count + i] = encoded + i * TENSOR_MAP_WORDS
        for i in range(3):
            pointers[count + maps + i] = &grid[i]  # only a persistent kernel reads these
        return pointers
