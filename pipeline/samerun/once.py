"""Do a thing once, however many threads ask."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

R = TypeVar("R")


class Memo(Generic[R]):
    def __init__(self) -> None:
        self.made: dict[Hashable, R] = {}
        self._making: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def get(self, key: Hashable, make: Callable[[], R]) -> R:
        with self._making[key]:
            if key not in self.made:
                self.made[key] = make()
            return self.made[key]


def once(make: Callable[[], R]) -> Callable[[], R]:
    return partial(Memo[R]().get, None, make)
