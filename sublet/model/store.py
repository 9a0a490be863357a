"""The latest known value of each object of one kind."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, ValuesView
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Listener = Callable[[T | None, T | None], None]


class Store(Mapping[str, T], Generic[T]):
    """Keyed by `namespace/name`, or by name. Listeners hear `(old, new)`, with None for absent."""

    def __init__(self) -> None:
        self._values: dict[str, T] = {}
        self._listeners: list[Listener[T]] = []

    def __getitem__(self, key: str) -> T:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: str, default: Any = None) -> T | None:  # type: ignore[override]
        return self._values.get(key, default)

    def values(self) -> ValuesView[T]:
        return self._values.values()

    def listen(self, listener: Listener[T]) -> None:
        """Tell `listener` of what is here now, then of every change. It runs inline, so keep it short."""
        self._listeners.append(listener)
        for value in self._values.values():
            listener(None, value)

    @contextlib.contextmanager
    def following(self, listener: Listener[T]) -> Iterator[None]:
        """Tell `listener` of the changes made during the block."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def put(self, key: str, value: T) -> None:
        old = self._values.get(key)
        if old != value:
            self._values[key] = value
            for listener in self._listeners:
                listener(old, value)

    def remove(self, key: str) -> None:
        if (old := self._values.pop(key, None)) is not None:
            for listener in self._listeners:
                listener(old, None)
