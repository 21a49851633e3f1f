"""Says why a kernel compiles again."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence

from cutile.base.constraints import ConstantConstraint, ListConstraint, ParameterConstraint
from cutile.runtime.signatures import leaves

SUSPICIOUS_VARIANT_COUNT = 64

_log = logging.getLogger("cutile")

_Parameters = Sequence[ParameterConstraint]


def explain(kernel_name: str, names: Sequence[str], parameters: _Parameters, earlier: Sequence[_Parameters]) -> None:
    """`earlier` holds the variants that are already compiled for the same architecture."""
    is_suspicious = len(earlier) + 1 == SUSPICIOUS_VARIANT_COUNT
    if not earlier:
        _log.debug("Compiling kernel '%s'", kernel_name)
    elif is_suspicious or _log.isEnabledFor(logging.INFO):
        new = _facts(names, parameters)
        fewest = min((_changes(_facts(names, old), new) for old in reversed(earlier)), key=len)
        changes = "; ".join(fewest)
        _log.info("Compiling variant %d of kernel '%s': %s", len(earlier) + 1, kernel_name, changes)
        if is_suspicious:
            warnings.warn(
                f"Kernel '{kernel_name}' has compiled {SUSPICIOUS_VARIANT_COUNT} variants, the last because {changes}. "
                "A value that changes often should not be a ct.Constant. The logger 'cutile' explains each at INFO.",
                RuntimeWarning,
                stacklevel=4,
            )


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
