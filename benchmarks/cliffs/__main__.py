"""Finds the ways of writing a kernel that make it slow.

Each family is one computation, varied in ways that keep its meaning: tile sizes, loads or gathers, the width of
indices, loops, alignment, dtypes and spellings. A seeded sample of the variants is checked, timed, and ranked by its
distance from the limit, or from the fastest peer if --impl names any. Mend the worst kind, and try another seed.
"""

import importlib
import statistics
import sys
from collections import defaultdict
from random import Random

from benchmarks import report, run
from benchmarks.cliffs.family import Family
from benchmarks.implementations import PEERS
from benchmarks.measuring import Job

SUITES = {"rows": "benchmarks.cliffs.row_families", "products": "benchmarks.cliffs.product_families"}
GOOD_SHARE = 0.7  # of the limit
_LEAST_IN_A_KIND = 3


def sampled_jobs(options):
    for suite in (suite for suite in SUITES if suite.startswith(options.suite)):
        members = vars(importlib.import_module(SUITES[suite])).items()
        for title, family in ((title, each) for title, each in members if isinstance(each, Family)):
            variants = family.variants()
            names = [
                name for name in variants if name.startswith(options.only) and {*options.where} <= {*name.split(":")}
            ]
            for name in Random(f"{title}/{options.seed}").sample(names, min(options.variants, len(names))):
                yield Job(suite, name, variants[name])


def kinds_of(name):
    """A variant's family, and each of its traits within that family and across all."""
    family, *traits = name.split(":")
    return [family, *(f"{family}:{trait}" for trait in traits), *(f"*:{trait}" for trait in traits)]


def ranking(results, implementations, worst):
    """Yields lines, about the first implementation."""
    first = implementations[0]
    measure = report.over_peers if any(name in PEERS for name in implementations[1:]) else report.of_limit
    what = "of the limit" if measure is report.of_limit else "of the fastest peer"
    ranked = sorted((each for each in results if measure(each, first)), key=lambda each: measure(each, first))
    yield f"\nThe slowest variants, {what}; and µs under {', '.join(implementations)}"
    for result in ranked[:worst]:
        times = "".join(f"{result.us.get(name, float('nan')):10.1f}" for name in implementations)
        yield f"{measure(result, first):6.2f}{times}  {result.name}"

    kinds = defaultdict(list)
    for result in ranked:
        for kind in kinds_of(result.name):
            kinds[kind].append(measure(result, first))
    means = {kind: statistics.geometric_mean(own) for kind, own in kinds.items() if len(own) >= _LEAST_IN_A_KIND}
    order = sorted(means, key=means.get)
    families, traits = [kind for kind in order if ":" not in kind], [kind for kind in order if ":" in kind]
    for title, shown in (("The families", families), ("The slowest kinds", traits[:worst])):
        yield f"\n{title}: the geometric mean {what}, and the number of variants"
        yield from (f"{means[kind]:6.2f}{len(kinds[kind]):5}  {kind}" for kind in shown)

    yield ""
    for name in implementations:
        good = sum((report.of_limit(result, name) or 0) >= GOOD_SHARE for result in results)
        yield f"{name}: {good} of {len(results)} variants ({good / len(results):.0%}) reach {GOOD_SHARE} of the limit"


def show_failures(result):
    for failure in result.failures:
        print(f"FAILED {result.name}: {failure}", flush=True)


def main():
    parser = run.parser_for(__doc__, SUITES)
    add = parser.add_argument
    add("--variants", type=int, default=26, metavar="N", help="of each family (default: %(default)s)")
    add("--seed", type=int, default=0, help="of the sample (default: %(default)s)")
    add("--where", type=run.listed, default=(), help="traits that all must have, as in access=gather,dtype=float32")
    add("--worst", type=int, default=30, metavar="N", help="variants and kinds to show (default: %(default)s)")
    parser.set_defaults(rounds=3)
    options = parser.parse_args()
    settings, jobs = run.settings_from(parser, options, ("cutile",)), list(sampled_jobs(options))
    if not jobs:
        parser.error("no variant matches")
    Random(options.seed).shuffle(jobs)  # so that a run which --seconds cuts short is still a fair sample
    results = run.measure(jobs, settings, options, show_failures)
    for suite in dict.fromkeys(result.suite for result in results):
        print(
            *ranking([each for each in results if each.suite == suite], settings.implementations, options.worst),
            sep="\n",
        )
    print(*report.summary(results, settings.implementations), sep="\n")
    return run.exit_status(results)


if __name__ == "__main__":
    sys.exit(main())
