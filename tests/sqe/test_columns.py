import numpy as np
import pytest

from sqekit import sqe
from sqekit.sqe.columns import BLOCK_ROWS, CHUNK_ROWS

SDMA = sqe.LAYOUTS["sdma_v1"]


def number(item):
    return int.from_bytes(item.tobytes(), "little")


def test_vectors_through_columns(vectors):
    for name, layout in sqe.LAYOUTS.items():
        rows = [vector for vector in vectors if vector["layout"] == name]
        raw = b"".join(row["raw"] for row in rows)
        expected = {field: [row["fields"][field] for row in rows] for field in rows[0]["fields"]}
        columns = layout.decode_many(raw)
        assert {field: [number(item) for item in column] for field, column in columns.items()} == expected
        assert layout.encode_many(**expected) == raw == layout.encode_many(**columns)


@pytest.mark.parametrize("layout", sqe.LAYOUTS.values(), ids=sqe.LAYOUTS)
def test_random_bits_across_blocks(layout):
    count = BLOCK_ROWS + 3
    raw = np.random.default_rng(0).bytes(count * layout.size)
    columns = layout.decode_many(raw)
    assert bytes(layout.encode_many(**columns)) == raw
    for row in (0, CHUNK_ROWS, BLOCK_ROWS - 1, count - 1):
        record = layout.decode(raw, row * layout.size)
        assert {n: number(columns[n][row]) for n in layout.readable} == {
            n: getattr(record, n) for n in layout.readable
        }


def test_single_numbers_are_shared_and_addresses_may_be_joined():
    rows = [{"src_addr": 2**63 + 5, "qos": 3}, {"src_addr": 7, "qos": 15}]
    shared = {"type": 11, "sssv": 1, "dst_addr": 2**40, "reslast": 2**90}
    batch = SDMA.encode_many(src_addr=[2**63 + 5, 7], qos=np.array([3, 15], np.int8), **shared)
    assert batch == b"".join(SDMA.encode(**row, **shared) for row in rows)


def test_no_records_and_a_part_of_a_buffer():
    assert SDMA.encode_many(**SDMA.decode_many(b"")) == b"" == SDMA.encode_many(length=[])
    raw = b"?" + bytes(SDMA.encode_many(length=range(5))) + b"?"
    assert SDMA.decode_many(raw, offset=65, count=2)["length"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"qos": np.array([1, 16], np.uint8)}, r"qos\[1\]=16"),
        ({"length": [0, 0, -1]}, r"length\[2\]"),
        ({"length": np.array([2**32])}, r"length\[0\]"),
        ({"src_addr": [1, 2**64]}, r"src_addr\[1\]"),
        ({"src_addr": [-1, 2**63]}, r"src_addr\[0\]"),
        ({"reslast": [2**96]}, r"reslast\[0\]"),
        ({"length": np.array([1.0])}, "must be an integer"),
        ({"length": np.ma.array([1, 2], mask=[0, 1])}, "masked"),
        ({"length": [[1]]}, "one value per record"),
        ({"length": [1], "qos": [1, 2]}, "length has 1, qos has 2"),
        ({"src_addr": [1], "src_addr_low": [1]}, "not both"),
        ({"wr_cqe": [1]}, "is a view"),
        ({"size": [1]}, "no field 'size'"),
    ],
)
def test_bad_columns_are_named(columns, message):
    with pytest.raises(sqe.CodecError, match=message):
        SDMA.encode_many(**columns)


def test_a_partial_record_is_refused():
    with pytest.raises(sqe.CodecError, match="2 are left after 1 records"):
        SDMA.decode_many(bytes(66))
    with pytest.raises(sqe.CodecError, match="holds 1 records"):
        SDMA.decode_many(bytes(66), count=2)
