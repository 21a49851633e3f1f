"""Runs generated CUDA C++ on the host, behind a stand-in driver, and reports what a GPU would get wrong.

    translation.py   CUDA C++ -> host C++: each `asm` statement becomes calls of models (instructions.py)
    machine/         those models, the scheduler of fibers and the race detector
    launch.py        builds a translated source (build.py), runs a grid, and raises `Fault`
    driver.py        libcuda.so.1 on top of that, so that the real launch path runs

It finds out-of-bounds and misaligned accesses, races in shared memory, a block's races with itself in global
memory, missing proxy fences, deadlocks, and undefined C++ in index arithmetic. It does not model weak memory
between blocks, the rounding inside tensor cores and approximate functions, or anything that ptxas does.
`CUTILE_EMULATOR_SEED` picks another order of threads.
"""
