"""Says why a kernel compiles again."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence

from cutile.base.constraints import ConstantConstraint, ListConstraint, ParameterConstraint
from cutile.base.target import Target
from cutile.runtime.signatures import leaves

SUSPICIOUS_VARIANT_COUNT = 64

_Parameters = Sequence[ParameterConstraint]


class History:
    """The variants that one kernel has compiled."""

    def __init__(self, kernel_name: str, parameter_names: Sequence[str]) -> None:
        self._kernel_name, self._names = kernel_name, parameter_names
        self._variants: dict[Target, dict[tuple[ParameterConstraint, ...], None]] = {}
        self._counts: Counter[Target] = Counter()

    def explain(self, parameters: tuple[ParameterConstraint, ...], target: Target, last_change: str) -> None:
        """Notes a compilation. `last_change` is the latest thing that the kernel had read and that has changed."""
        import logging  # making the kernel has loaded it

        log = logging.getLogger("cutile")
        earlier = self._variants.setdefault(target, {})
        self._counts[target] += 1
        name, count = self._kernel_name, self._counts[target]
        is_suspicious = count == SUSPICIOUS_VARIANT_COUNT
        if not earlier:
            log.debug("Compiling kernel '%s'", name)
        elif is_suspicious or log.isEnabledFor(logging.INFO):
            if parameters in earlier:
                cause = f"{last_change} changed" if last_change else "it failed to compile before"
            else:
                new = _facts(self._names, parameters)
                fewest = min((_changes(_facts(self._names, old), new) for old in [*earlier][::-1]), key=len)
                cause = "; ".join(fewest)
            log.info("Compiling variant %d of kernel '%s': %s", count, name, cause)
            if is_suspicious:
                warnings.warn(
                    f"Kernel '{name}' has compiled {count} variants, the last because {cause}. A value that changes "
                    "often should be an argument, and not a ct.Constant. The logger 'cutile' explains each at INFO.",
                    RuntimeWarning,
                    stacklevel=4,
                )
        earlier[parameters] = None


def _facts(names: Sequence[str], parameters: _Parameters) -> dict[str, str]:
    facts = {}
    for name, leaf in leaves(names, parameters):
        if isinstance(leaf, ConstantConstraint):
            facts[f"constant '{name}'"] = repr(leaf.value)
        else:
            subject = leaf.element if isinstance(leaf, ListConstraint) else leaf
            label = f"the items of '{name}'" if isinstance(leaf, ListConstraint) else f"'{name}'"
            facts |= {f"{fact} of {label}": str(value) for fact, value in vars(subject).items()}
    return facts


def _changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    changed = [fact for fact in old | new if old.get(fact) != new.get(fact)]
    return [f"{fact} changed from {old.get(fact, 'absent')} to {new.get(fact, 'absent')}" for fact in changed] or [
        "the tuples or dataclasses among its arguments changed"
    ]
