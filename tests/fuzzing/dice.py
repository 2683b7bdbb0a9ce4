"""Random choices that are written on a tape, so that whatever was built from them can be shrunk."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Tape = tuple[int, ...]


class Dice:
    """Rolls from a seed, or replays a tape and then rolls zeros. Generators make 0 their simplest choice."""

    def __init__(self, source: int | Tape) -> None:
        self._random = Random(source) if isinstance(source, int) else None
        self._replay = iter(() if isinstance(source, int) else source)
        self.tape: Tape = ()

    def below(self, count: int) -> int:
        roll = self._random.randrange(count) if self._random else min(next(self._replay, 0), count - 1)
        self.tape += (roll,)
        return roll

    def between(self, least: int, most: int) -> int:
        return least + self.below(most - least + 1)

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.below(len(choices))]

    def sign(self) -> int:
        return self.pick((1, -1))

    def generator(self) -> np.random.Generator:
        """For many numbers at the price of one roll."""
        return np.random.default_rng(self.below(2**32))


def shrink(tape: Tape, still_fails: Callable[[Tape], bool], tries: int) -> Tape:
    """The shortest and least tape that fails, as far as greedy steps find it."""
    tried = {tape}
    while True:
        for simpler in _simpler(tape):
            if len(tried) > tries:
                return tape
            if simpler not in tried and (tried.add(simpler) or still_fails(simpler)):
                tape = simpler
                break
        else:
            return tape


def _simpler(tape: Tape) -> Iterator[Tape]:
    for length in (16, 4, 1):
        for start in range(0, len(tape), length):
            before, after = tape[:start], tape[start + length :]
            yield before + after
            yield before + (0,) * len(tape[start : start + length]) + after
    for place, roll in enumerate(tape):
        yield (*tape[:place], roll // 2, *tape[place + 1 :])
