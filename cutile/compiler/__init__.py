"""The compiler driver. Launch, export, `inspect`, the tuner and JAX all compile through `pipeline`.

    definition             what a kernel is: its parameters, and how its IR is made (from source, or from other IR)
    pipeline               definition -> IR -> shared passes -> back end
    specialization         the integers that a launch of a kernel with products also specialises on
    backend                what the driver asks of a back end, and what it gets
    cuda, tileir           each back end for a GPU, behind that interface
    cpu, interpreter       and each for host arrays
    toolchain, disk_cache  external compilers, under the `settings`: time limits, dumps and cached binaries
    launch_facts           what an exported cubin says about launching it
    inspection             the report of `kernel.inspect`

`import cutile` loads only `definition` and `settings`.
"""
