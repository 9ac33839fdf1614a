"""What the readers of logs and dumps hand on."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

Answer = TypeVar("Answer")

# How many entries may wait for a later one to settle their generation or byte order.
LOOKAHEAD = 1 << 16


class InputError(ValueError):
    """The input cannot be read, or can be read in more than one way."""


class Found(NamedTuple):
    """One record. `position` is its first line, or in binary input its byte offset."""

    raw: bytes
    position: int
    unit: str = "line"
    gen: str | None = None
    label: str | None = None  # set for entries from a log, and only for them
    continuation: bytes = b""  # the further slots of an entry that takes more than one
    swapped: bytes | None = None  # the bytes if the text shows little-endian words, while that is open

    def of_generation(self, gen: str | None) -> "Found":
        raw, position, unit, _, label, continuation, swapped = self  # twice as fast as _replace
        return Found(raw, position, unit, gen, label, continuation, swapped)

    @property
    def where(self) -> str:
        return f"line {self.position}" if self.unit == "line" else f"byte {self.position:#x}"


class Note(NamedTuple):
    """Something to tell the user. `is_loss` means that part of the input could not be decoded."""

    text: str
    is_loss: bool = False


Item = Found | Note


def incomplete(where: str, why: str) -> Note:
    return Note(f"{where}: incomplete SQE: {why}", is_loss=True)


def settle(
    items: Iterable[Item],
    evidence: Callable[[Found], Answer | None],
    refusal: Callable[[Found], str],
    is_open: Callable[[Found], bool] = lambda entry: True,
) -> Iterator[Note | tuple[Found, Answer | None]]:
    """Pair each record with its own evidence or, if it has none, with that of its unanimous neighbours.

    A record for which the question is not open needs no answer, but keeps its place in the order.
    """
    seen: set[Answer] = set()
    waiting: list[Found] = []
    for item in items:
        if isinstance(item, Note):
            yield item
            continue
        answer = evidence(item)
        if answer is not None:
            seen.add(answer)
        elif not (waiting or is_open(item)):
            pass
        elif len(seen) == 1:
            (answer,) = seen
        elif seen or len(waiting) == LOOKAHEAD:
            raise InputError(refusal(item if seen else waiting[0]))
        else:
            waiting.append(item)
            continue
        if waiting:
            yield from ((earlier, answer) for earlier in waiting)
            waiting.clear()
        yield item, answer
    if waiting:
        raise InputError(refusal(waiting[0]))
