"""CuPy. Its attributes are compiled, so `attrgetter` reads an array without running any Python.

Both protocols are slower, and neither can name every narrow float.
"""

from operator import attrgetter

import cupy

from cutile.runtime.adapters import Adapter, provide, provide_stream

provide(
    cupy.ndarray,
    Adapter(
        describe=attrgetter("data.ptr", "shape", "strides", "dtype", "data.device_id"),
        current_stream=cupy.cuda.get_current_stream,
    ),
)
provide_stream(cupy.cuda.Stream, attrgetter("ptr"))
provide_stream(cupy.cuda.ExternalStream, attrgetter("ptr"))
