"""Importing this lets `torch.compile` trace `ct.launch` and `replace_hints`. Eager launches do not change."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "cutile.torch needs PyTorch, which is not installed; run pip install 'cutile[torch]'", name="torch"
    )

import cutile_adapters.calls.torch.dynamo  # noqa: F401

__all__: list[str] = []
