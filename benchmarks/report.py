"""The runner's table, its summary and its JSON."""

import dataclasses
import json
import statistics
from collections import defaultdict

from benchmarks.implementations import PEERS

REPORT_VERSION = 1


def over_peers(result, implementation):
    """Its speed as a multiple of the fastest peer's, or None."""
    times = result.us
    peers = [us for name, us in times.items() if name in PEERS and name != implementation]
    return min(peers) / times[implementation] if peers and implementation in times else None


def of_limit(result, implementation):
    """Its speed as a share of the limit, or None."""
    return result.work.limit_us / result.us[implementation] if implementation in result.us else None


class Table:
    """A row for each case. The last two columns are about the first implementation."""

    def __init__(self, jobs, implementations, shows_rates):
        self._implementations, self._shows_rates, self._suite = implementations, shows_rates, None
        self._columns = [*(name.removeprefix("cutile+") for name in implementations), "limit", "of limit", "of peers"]
        self._title_width = max(len(text) for job in jobs for text in (job.name, job.suite)) + 9

    def add(self, result):
        if result.suite != self._suite:
            self._suite = result.suite
            self._print(f"\n{result.suite}{'' if self._shows_rates else ', µs'}", self._columns, self._title_width + 1)
        if result.work:
            times, first = [*map(result.us.get, self._implementations), result.work.limit_us], self._implementations[0]
            figures = [us and result.work.rate(us) for us in times] if self._shows_rates else times
            cells = [
                *(_figure(each) for each in figures),
                *(_ratio(of(result, first)) for of in (of_limit, over_peers)),
            ]
            self._print(f"{result.name}{f', {result.work.unit}' * self._shows_rates}", cells, self._title_width)
        for failure in result.failures:
            print(f"FAILED {result.name}: {failure}", flush=True)

    def _print(self, title, cells, title_width):
        aligned = (cell.rjust(max(len(column), 8)) for cell, column in zip(cells, self._columns, strict=True))
        print(title.ljust(title_width), *aligned, flush=True)


def _figure(value):
    return "" if value is None else f"{value:.3f}" if value < 10 else f"{value:.1f}"


def _ratio(value):
    return "" if value is None else f"{value:.2f}"


def summary(results, implementations):
    """Yields lines."""
    suites = defaultdict(list)
    for result in results:
        suites[result.suite].append(result)
    for suite, own in suites.items():
        for implementation in (name for name in implementations if name not in PEERS):
            for what, ratio_of in (("the limit", of_limit), ("the fastest peer", over_peers)):
                if ratios := {each.name: ratio for each in own if (ratio := ratio_of(each, implementation))}:
                    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
                    yield (
                        f"{suite}, {implementation}, of {what}: {mean:.3f} in the "
                        f"geometric mean of {len(ratios)}, and at worst {ratios[worst]:.2f} ({worst})"
                    )
    configurations = [each for result in results for each in result.configurations if each.first_call_s]
    for implementation in implementations:
        if firsts := [each.first_call_s for each in configurations if each.implementation == implementation]:
            yield f"median first call, {implementation}: {statistics.median(firsts):.2f} s"


def as_json(results):
    cases = [
        dataclasses.asdict(result) | {"us": result.us, "limit_us": result.work and result.work.limit_us}
        for result in results
    ]
    return json.dumps({"version": REPORT_VERSION, "cases": cases}, indent=1) + "\n"
