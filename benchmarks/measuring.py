"""Makes, checks and times one case. All of this runs in a worker's process."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from benchmarks import timing
from benchmarks.case import Case, Work
from benchmarks.implementations import configurations, overriding

_COMPARED_AT_ONCE = 1 << 24  # elements, since many workers compare side by side and in float64


@dataclass(frozen=True)
class Job:
    suite: str
    name: str
    make: Callable[[], Case]


@dataclass(frozen=True)
class Settings:
    implementations: tuple[str, ...] = ("cutile",)
    quick: bool = False
    rounds: int = 7


@dataclass
class Configuration:
    implementation: str
    label: str
    first_call_s: float | None = None
    us: float | None = None
    error: str = ""

    @property
    def key(self):
        return self.implementation, self.label


@dataclass
class Result:
    suite: str
    name: str
    device: str = ""
    work: Work | None = None
    configurations: list[Configuration] = field(default_factory=list)
    error: str = ""  # of the whole case

    @property
    def us(self):
        """Of each implementation's best configuration."""
        timed = sorted((each for each in self.configurations if each.us), key=lambda each: -each.us)
        return {each.implementation: each.us for each in timed}

    @property
    def failures(self):
        wrong = [f"{each.implementation} {each.label}: {each.error}" for each in self.configurations if each.error]
        return [self.error, *wrong] if self.error else wrong


def device_type():
    return "cuda" if torch.cuda.is_available() else "cpu"


def memory_share():
    """The part of the GPU's memory that this process's tensors take. Host memory counts as full."""
    gc.collect()
    if device_type() == "cpu":
        return 1.0
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() / torch.cuda.mem_get_info()[1]


class Prepared:
    """A case whose configurations are compiled and checked, and wait to be timed.

    `announce` hears of each configuration before it runs, in case that ends the process. Those that have done so are
    in `fatal`, and do not run again.
    """

    def __init__(self, job, settings, fatal, announce):
        self._device, self._rounds, self._calls = device_type(), settings.rounds, {}
        on_gpu = self._device == "cuda"
        torch.manual_seed(0)
        with torch.device(self._device):
            case = job.make()
            expected = _tensors(case.expected())
        self.result = Result(
            job.suite, job.name, torch.cuda.get_device_name() if on_gpu else "CPU", case.work, [*fatal]
        )
        stream = torch.cuda.current_stream() if on_gpu else None
        for implementation in settings.implementations:
            try:
                calls = configurations(case, implementation, stream, settings.quick)
            except Exception as error:  # it is not installed, say, or refuses a kernel's module
                self.result.configurations.append(Configuration(implementation, "", error=describe(error)))
                continue
            for label, call in calls.items():
                if (configuration := Configuration(implementation, label)).key not in (each.key for each in fatal):
                    self._try(configuration, call, case, expected, announce)

    def _try(self, configuration, call, case, expected, announce):
        announce(configuration)
        try:
            configuration.first_call_s = _checked_seconds(configuration.implementation, call, case, expected)
            self._calls[configuration.key] = call
        except Exception as error:
            configuration.error = describe(error)
            announce(configuration)
            check_context()
        self.result.configurations.append(configuration)

    def timed(self):
        times = timing.in_alternation(self._calls, self._device, self._rounds)
        for configuration in self.result.configurations:
            configuration.us = times.get(configuration.key)
        return self.result


def check_context():
    """After a fault on the GPU every later call of the process fails, so the process ends."""
    try:
        if device_type() == "cuda":
            torch.cuda.synchronize()
    except RuntimeError:
        raise SystemExit(1) from None


def describe(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"


def relative_error(actual, expected):
    """Of two tensors with as many elements, by their norms. It is NaN if either holds one."""
    if actual.numel() != expected.numel():
        raise AssertionError(f"a result has the shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    pieces = zip(*(tensor.detach().flatten().split(_COMPARED_AT_ONCE) for tensor in (actual, expected)), strict=True)
    norms = [torch.stack([(a.double() - b.double()).norm(), b.double().norm()]) for a, b in pieces]
    error, size = torch.stack(norms).norm(dim=0)
    return (error / size).item()


def _checked_seconds(implementation, call, case, expected):
    """The time of a first call, which must give the right result."""
    for output in case.outputs:
        output[...] = case.initial if case.initial is not None else torch.nan if output.is_floating_point() else 0
    with overriding(implementation):
        start = time.perf_counter()
        returned = call()
        seconds = time.perf_counter() - start
    if implementation != "torch" or case.checks_torch:
        results = _tensors(returned) if implementation == "torch" else case.outputs
        for number, pair in enumerate(zip(results, expected, strict=True)):
            if not (error := relative_error(*pair)) <= case.tolerance:
                raise AssertionError(f"WRONG RESULT in output {number}, relative error {error:.2g}")
    return seconds


def _tensors(returned):
    return [returned] if isinstance(returned, torch.Tensor) else list(returned)
