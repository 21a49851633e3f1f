"""The driver functions that only tuning calls, for the stand-in driver. It must not have been loaded yet.

Its clock counts launched blocks, as one microsecond each, so the fastest configuration is known in advance.
"""

import ctypes
from ctypes import POINTER, c_float, c_uint8, c_uint64

from tests.emulator.driver import Driver, Event

_launch, _record = Driver.cuLaunchKernel, Driver.cuEventRecord


def cuMemcpyAsync(self, to: c_uint64, source: c_uint64, size: c_uint64, stream: c_uint64):
    self._enqueue(stream, lambda: ctypes.memmove(to, source, size))


def cuMemsetD8Async(self, address: c_uint64, byte: c_uint8, size: c_uint64, stream: c_uint64):
    self._enqueue(stream, lambda: ctypes.memset(address, byte, size))


def cuEventElapsedTime(self, milliseconds: POINTER(c_float), start: c_uint64, end: c_uint64):
    milliseconds[0] = (self._object(end, Event).time_us - self._object(start, Event).time_us) / 1000


def cuLaunchKernel(self, kernel, grid_x, grid_y, grid_z, *rest):
    self.time_us += grid_x * grid_y * grid_z
    _launch(self, kernel, grid_x, grid_y, grid_z, *rest)


def cuEventRecord(self, event, stream):
    _record(self, event, stream)
    self._object(event, Event).time_us = self.time_us


cuLaunchKernel.__wrapped__, cuEventRecord.__wrapped__ = _launch, _record  # for their C signatures
Driver.time_us = 0
for _function in (cuMemcpyAsync, cuMemsetD8Async, cuEventElapsedTime, cuLaunchKernel, cuEventRecord):
    setattr(Driver, _function.__name__, _function)
