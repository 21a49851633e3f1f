"""Measures cases in worker processes: they compile side by side, and are timed one at a time on an idle GPU.

The run goes in waves. Workers prepare cases until those fill a part of the GPU's memory, and then each is timed and
freed. A worker that crashes or hangs is replaced, and loses only the configuration that it was running.
"""

import contextlib
import gc
import math
import multiprocessing
import multiprocessing.connection
import time
from collections import defaultdict, deque

from benchmarks import measuring
from benchmarks.measuring import Configuration, Prepared, Result

_WAVE_MEMORY_SHARE = 0.3  # the rest is for the workers' contexts, and for the answers that they compute


class _Worker:
    def __init__(self, jobs, settings):
        # A fork saves each worker the import of torch. It is safe because this process never starts CUDA.
        context = multiprocessing.get_context("fork")
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(jobs, settings, far_end), daemon=True)
        self.process.start()
        far_end.close()
        self.prepared = []  # the numbers of the jobs that it holds
        self.memory_share = 0.0
        self.job = self.configuration = None  # what it is working on
        self.heard_at = 0.0

    def order(self, task, job, fatal=()):
        self.job, self.configuration, self.heard_at = job, None, time.monotonic()
        with contextlib.suppress(ConnectionError):  # listening will find that it has died
            self.connection.send((task, job, fatal))

    def stop(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def _serve(jobs, settings, connection):
    """Answers each order with the job's result, which is None while that waits to be timed, and its memory share."""
    held = {}
    gc.freeze()  # so that collecting a case's garbage need not visit all of torch
    while True:
        task, number, fatal = connection.recv()
        job, result = jobs[number], None
        try:
            if task == "prepare":
                held[number] = Prepared(job, settings, fatal, connection.send)
            else:
                result = held.pop(number).timed()
        except Exception as error:
            measuring.check_context()
            result = Result(job.suite, job.name, error=measuring.describe(error))
        connection.send((result, measuring.memory_share()))


class Pool:
    """`timeout_s` limits each step: making a case, the first call of a configuration, and timing a case."""

    def __init__(self, jobs, settings, processes, timeout_s):
        self._jobs, self._settings, self._timeout_s = jobs, settings, timeout_s
        self._waiting, self._fatal = deque(range(len(jobs))), defaultdict(list)
        self._workers = [_Worker(jobs, settings) for _ in range(min(processes, len(jobs)))]

    def results(self, seconds=math.inf):
        """Yields the result of each job. None starts after `seconds`."""
        deadline = time.monotonic() + seconds
        try:
            while self._waiting and time.monotonic() < deadline:
                yield from self._prepare_wave(deadline)
                yield from self._time_wave()
        finally:
            for worker in self._workers:
                worker.stop()

    def _prepare_wave(self, deadline):
        while True:
            has_room = sum(worker.memory_share for worker in self._workers if worker.prepared) < _WAVE_MEMORY_SHARE
            for worker in self._workers:
                if worker.job is None and self._waiting and has_room and time.monotonic() < deadline:
                    job = self._waiting.popleft()
                    worker.order("prepare", job, self._fatal[job])
            if not self._busy():
                return
            yield from self._listen()

    def _time_wave(self):
        while holders := [worker for worker in self._workers if worker.prepared]:
            worker = min(holders, key=lambda worker: worker.prepared[0])
            worker.order("time", worker.prepared.pop(0))
            while self._busy():
                yield from self._listen()

    def _busy(self):
        return [worker for worker in self._workers if worker.job is not None]

    def _listen(self):
        """Takes the next messages of the busy workers, and yields the results among them."""
        ready = multiprocessing.connection.wait([worker.connection for worker in self._busy()], timeout=0.2)
        for worker in self._busy():
            if worker.connection in ready:
                yield from self._receive(worker)
            elif time.monotonic() > worker.heard_at + self._timeout_s:
                yield from self._replace(worker, f"no answer in {self._timeout_s:g} s")

    def _receive(self, worker):
        try:
            message, worker.heard_at = worker.connection.recv(), time.monotonic()
        except (EOFError, ConnectionError):
            yield from self._replace(worker, "its process died")
            return
        if isinstance(message, Configuration):
            worker.configuration = message
            return
        (result, worker.memory_share), job, worker.job = message, worker.job, None
        if result:
            yield result
        else:
            worker.prepared = sorted([*worker.prepared, job])

    def _replace(self, worker, reason):
        worker.stop()
        self._workers[self._workers.index(worker)] = _Worker(self._jobs, self._settings)
        self._waiting.extendleft(worker.prepared)
        if worker.configuration:
            worker.configuration.error = worker.configuration.error or reason
            self._fatal[worker.job].append(worker.configuration)
            self._waiting.appendleft(worker.job)
        else:
            job = self._jobs[worker.job]
            yield Result(job.suite, job.name, error=reason)
