"""Writes LLVM IR as text, and compiles it. Nothing here knows of tiles.

function   the text of one function
lanes      scalar and vector values, with Python's operators
flow       variables, loops and branches
memory     loads and stores, in the cheapest form that the offsets allow
machine    what the processor offers
library    llvmlite: optimising, assembling and linking
"""
