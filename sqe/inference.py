"""Generation and byte order, where the entries themselves tell."""

from collections.abc import Iterable, Iterator

from .conditions import GENERATIONS, evaluator
from .found import Found, Item, Note, settle

_IS_MARKED = (
    "is_dma and not dma.ptr_mode and has_own_marks and not has_other_marks and (type == Type.SDMA or is_cmo)"
)
# Random or swapped bytes pass this about once in a few thousand.
_LOOKS_LIKE_A_START = (
    "type in Type and not dma.header_reserved and dma.kernel_credit >= Credit.AIV_COPY_V1"
    " and not (V1 and dma.res4 >> 8) and not (V2 and dma.res2 >> 8)"
)


_IS_MARKED_AS = {gen: evaluator(_IS_MARKED, gen) for gen in GENERATIONS}
_IS_PLAIN = evaluator("(is_dma or is_notify or is_write) and not dma.block_dim", "v2")
_STARTS_V1, _STARTS_V2 = (evaluator(_LOOKS_LIKE_A_START, gen) for gen in GENERATIONS)


def marked_generation(raw: bytes) -> str | None:
    """The generation whose `sssv`, `dssv`, `sns` and `dns` a transfer has set."""
    for gen, is_marked in _IS_MARKED_AS.items():
        if is_marked(raw):
            return gen
    return None


def looks_like_a_start(raw: bytes) -> bool:
    """Whether these bytes, 16 or more, begin as every SQE of the vendor's does."""
    return bool(_STARTS_V1(raw) or _STARTS_V2(raw))


def is_surely_a_start(raw: bytes) -> bool:
    """Whether these bytes, 16 or more, begin a transfer, a notify or a write. No later row of one does."""
    return bool(_IS_PLAIN(raw)) and looks_like_a_start(raw)


def with_generation(items: Iterable[Item], gen: str | None) -> Iterator[Item]:
    """Give each entry `gen` or, if that is None, the generation that the input shows."""
    return _infer_generation(items) if gen is None else _impose_generation(items, gen)


def _impose_generation(items: Iterable[Item], gen: str) -> Iterator[Item]:
    warned = False
    for item in items:
        if isinstance(item, Found) and item.gen != gen:
            if not warned and (shown := item.gen or marked_generation(item.raw)) not in (None, gen):
                warned = True
                yield Note(
                    f"{item.where}: this entry looks like {shown}, but is read as {gen} because of --gen"
                )
            item = item.of_generation(gen)
        yield item


def _infer_generation(items: Iterable[Item]) -> Iterator[Item]:
    shown: dict[str, Found] = {}
    is_blank = True

    def evidence(entry: Found) -> str | None:
        nonlocal is_blank
        if gen := entry.gen or marked_generation(entry.raw):
            shown.setdefault(gen, entry)
        elif not any(entry.raw):
            return next(iter(shown), None)  # an empty slot reads the same on both
        is_blank = False
        return gen

    def refusal(entry: Found) -> str:
        why = " and ".join(f"{other.where} is {gen}" for gen, other in shown.items())
        why = why or ("the slots are all zeros" if is_blank else "no byte of an SQE names it")
        return (
            f"{entry.where}: the generation is ambiguous, as {why}."
            " Pass --gen v1 (Atlas A2, A3) or --gen v2 (Ascend 950)"
        )

    announced = set()
    for item in settle(items, evidence, refusal):
        if isinstance(item, Note):
            yield item
            continue
        entry, gen = item
        if entry.gen is None:
            if gen not in announced:
                announced.add(gen)
                reason = "its bytes 16..19" if marked_generation(entry.raw) else "the entries around it"
                yield Note(f"{entry.where}: generation {gen} inferred from {reason}; --gen overrides")
            entry = entry.of_generation(gen)
        yield entry


def with_byte_order(items: Iterable[Item], is_sqe: bool) -> Iterator[Item]:
    """Choose, for hex in groups that may be words or bytes in memory order, the reading that is an SQE."""

    def evidence(entry: Found) -> bool | None:
        if entry.swapped is None or not is_sqe:
            return None
        as_written, as_words = looks_like_a_start(entry.raw), looks_like_a_start(entry.swapped)
        return None if as_written == as_words else as_words

    def refusal(entry: Found) -> str:
        return (
            f"{entry.where}: the byte order is ambiguous. Pass --order words if each group of digits is a"
            " little-endian number (as in gdb, od and logs), or --order bytes if it is in memory order"
        )

    announced = set()
    for settled in settle(items, evidence, refusal, is_open=lambda entry: entry.swapped is not None):
        if isinstance(settled, Note):
            yield settled
            continue
        entry, as_words = settled
        if entry.swapped is not None and as_words not in announced:
            announced.add(as_words)
            reading = "little-endian words" if as_words else "bytes in memory order"
            yield Note(f"{entry.where}: read as {reading}, as only that gives an SQE; --order overrides")
        yield entry._replace(raw=entry.swapped) if as_words and entry.swapped is not None else entry
