"""The tokens in each of `ordering`'s channels, at the point that the lowering has reached."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from cutile.backends.tileir.bytecode import Id
from cutile.backends.tileir.emitter import Emitter
from cutile.backends.tileir.ordering import Channel, Rule


class Tokens:
    """Joins are made only when something waits, so a channel that nothing waits for costs no op."""

    def __init__(self, out: Emitter) -> None:
        self._out = out
        self._channels: dict[Channel, set[Id]] = {}

    def start(self) -> None:
        (self._origin,) = self._out.emit("make_token", result=self._out.token_type)

    def joined(self, channels: Iterable[Channel]) -> Id:
        """One token that comes after all those in the channels."""
        tokens = sorted(self._held_by(channels) - {self._origin}) or [self._origin]
        if len(tokens) > 1:
            return self._out.emit("join_tokens", results=[self._out.token_type], tokens=tokens)[0]
        return tokens[0]

    def record(self, rule: Rule, token: Id) -> None:
        implied = self._held_by(rule.waits)
        for channel in rule.joins:
            tokens = self._channels.setdefault(channel, set())
            tokens -= implied
            tokens.add(token)
        self.assign(rule.replaces, [token] * len(rule.replaces))

    def assign(self, channels: Iterable[Channel], tokens: Iterable[Id]) -> None:
        self._channels.update((channel, {token}) for channel, token in zip(channels, tokens, strict=True))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """A region's tokens are not visible after it."""
        outer = self._channels
        self._channels = {channel: set(tokens) for channel, tokens in outer.items()}
        yield
        self._channels = outer

    def _held_by(self, channels: Iterable[Channel]) -> set[Id]:
        return {token for channel in channels for token in self._channels.get(channel, ())}
