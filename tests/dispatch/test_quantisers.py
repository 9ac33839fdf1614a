"""Each quantiser against values worked out from the formats' definitions, and against the other."""

import ml_dtypes
import numpy as np
import pytest

from sqekit.dispatch import reference
from sqekit.dispatch.formats import BFLOAT16, FLOAT32, FORMATS, encode
from sqekit.dispatch.quantise import choose_quantiser

NAN, INF = float("nan"), float("inf")
COMBINATIONS = [
    *[(0, "hifloat8"), (1, "int8"), (1, "hifloat8"), (2, "int8")],
    *[(mode, name) for mode in (2, 3, 4, 5) for name in ("e4m3", "e5m2")],
    *[(4, "e2m1"), (4, "e1m2")],
]


def by_kernel(row, mode, name, factors=None):
    form = None if factors is None else (FLOAT32, (1, len(row)) if mode > 1 else factors.shape)
    codes, scales = choose_quantiser(mode, len(row), BFLOAT16, FORMATS[name], form, 1).apply(row, factors)
    return codes.tobytes(), scales.tobytes()


def by_reference(row, mode, name, factors=None):
    codes, scales = reference.quantise(row[None], mode, name, factors)
    return codes.tobytes(), b"" if scales is None else scales.tobytes()


@pytest.fixture(params=[by_kernel, by_reference])
def quantise(request):
    def call(values, mode, name, factors=None):
        factors = None if factors is None else np.float32(factors)
        return request.param(np.float32(values), mode, name, factors)

    return call


def floats(*values):
    return np.float32(values).tobytes()


def int8(*values):
    return np.int8(values).tobytes()


def test_static_multiplies_rounds_ties_to_even_and_saturates(quantise):
    values = [1, 3, 5, -3, 254, 256, -256, -1000, INF, NAN]
    assert quantise(values, 1, "int8", [0.5]) == (int8(0, 2, 2, -2, 127, 127, -128, -128, 127, 0), b"")


def test_static_takes_a_factor_per_column(quantise):
    assert quantise([3, 3, 3], 1, "int8", [1, -2, 0.25])[0] == int8(3, -6, 1)


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (0.0, 0x00),
        (-0.0, 0x00),
        (1.0, 0b0_0001_000),
        (-1.875, 0b1_0001_111),
        (1.0625, 0b0_0001_001),  # a tie goes away from zero, not to the even code
        (2.0, 0b0_001_0_000),
        (0.5, 0b0_001_1_000),
        (12.0, 0b0_01_01_100),  # 1.5 * 2^3
        (0.25, 0b0_01_10_000),
        (15.5, 0b0_10_000_00),  # rounds up to 2^4, where a mantissa bit is lost
        (20.0, 0b0_10_000_01),
        (2.0**-7, 0b0_10_111_00),
        (384.0, 0b0_11_0000_1),
        (2.0**-15, 0b0_11_1111_0),
        (32768.0, 0x6E),
        (1e9, 0x6E),
        (2.0**-16, 0x07),
        (1.5 * 2.0**-16, 0b0_11_1111_0),
        (2.0**-22, 0x01),
        (-(2.0**-23), 0x81),
        (-0.99 * 2.0**-23, 0x00),
        (INF, 0x6F),
        (-INF, 0xEF),
        (NAN, 0x80),
    ],
)
def test_hifloat8(quantise, value, code):
    assert quantise([value], 0, "hifloat8")[0] == bytes([code])


def test_per_token_scale_is_the_reciprocal_of_the_ratio(quantise):
    assert quantise([-254, 1, 3, 101], 2, "int8") == (int8(-127, 0, 2, 50), floats(2))
    codes, scale = quantise([11, -1, 2, 0.25], 2, "int8")
    assert (codes, scale) == (int8(127, -12, 23, 3), floats(0.08661416918039322))
    assert scale != floats(np.float32(11) / np.float32(127))


def test_per_token_smooths_first(quantise):
    assert quantise([1, 1, 1], 2, "int8", [127, -2, 0.5]) == (int8(127, -2, 0), floats(1))


def test_per_token_float8(quantise):
    # Halved, 34 and 38 are ties between 16, 18 and 20; 2^-9 is the smallest e4m3.
    assert quantise([896, -2, 34, 38, 2**-8], 2, "e4m3") == (bytes([0x7E, 0xB8, 0x58, 0x5A, 0x01]), floats(2))
    assert quantise([-14336, 0.25, 0.3125], 2, "e5m2") == (bytes([0xFB, 0x3C, 0x3D]), floats(0.25))


def test_per_group_has_a_short_last_group_and_a_zero_one(quantise):
    codes, scales = quantise([448] + [1] * 127 + [0] * 128 + [-7, 3.5], 3, "e4m3")
    assert codes == bytes([0x7E] + [0x38] * 127 + [0] * 128 + [0xFE, 0x76])
    assert scales == floats(np.float32(448) * np.float32(1 / 448), 0, np.float32(7) * np.float32(1 / 448))


@pytest.mark.parametrize(("mode", "name"), [pair for pair in COMBINATIONS if pair[0] >= 2])
def test_a_zero_token_gives_zeros_with_scale_zero(quantise, mode, name):
    codes, scales = quantise([0, -0.0] * 20, mode, name)
    assert set(codes) == set(scales) == {0}


def test_a_peak_so_small_that_its_ratio_overflows_follows_the_formula(quantise):
    # 127 / 2^-125 is infinite in float32, and zero times that is NaN.
    assert quantise([2.0**-125, -(2.0**-130), 0], 2, "int8") == (int8(127, -128, 0), floats(0))
    assert quantise([2.0**-125, -(2.0**-130), 0], 2, "e4m3") == (bytes([0x7E, 0xFE, 0x7F]), floats(0))


def test_mx_saturates_and_pads_to_an_even_number_of_scales(quantise):
    # floor(log2(7.5)) = 2, so the code is 129 - 8 and values grow by 2^6; 480 is beyond 448.
    assert quantise([7.5, -1], 4, "e4m3") == (bytes([0x7E, 0xE8]), bytes([121, 0]))
    assert quantise([1, 0.75], 4, "e5m2") == (bytes([0x78, 0x76]), bytes([112, 0]))


def test_mx_float4_puts_the_even_index_in_the_low_half(quantise):
    # Halved: 6, -0.5, then the ties 2.5 -> 2, 3.5 -> 4, 0.25 -> 0 and 5 -> 4.
    assert quantise([12, -1, 5, 7, 0.5, 10], 4, "e2m1") == (bytes([0x97, 0x64, 0x60]), bytes([128, 0]))
    assert quantise([1.9, -0.25, 0.375, 0.625], 4, "e1m2") == (bytes([0x97, 0x22]), bytes([127, 0]))


def test_mx_of_tiny_blocks(quantise):
    assert quantise([2.0**-127, 0], 4, "e4m3") == (bytes(2), bytes(2))
    assert quantise([2.0**-126, 0], 4, "e4m3") == (bytes([0x40, 0]), bytes(2))


def test_mx_rounded_up_never_saturates(quantise):
    assert quantise([7.5, -1], 5, "e4m3") == (bytes([0x77, 0xE0]), bytes([122, 0]))
    assert quantise([448, 1], 5, "e4m3") == (bytes([0x7E, 0x38]), bytes([127, 0]))
    # The floor of 1e-4 gives ceil(log2(2.2e-7)) = -22.
    assert quantise([2.0**-22, 0], 5, "e4m3") == (bytes([0x38, 0]), bytes([105, 0]))


@pytest.mark.parametrize("mode", [4, 5])
@pytest.mark.parametrize("special", [INF, NAN])
def test_mx_block_with_a_special_value_is_nan(quantise, mode, special):
    codes, scales = quantise([special] + [1] * 31 + [448], mode, "e4m3")
    assert (codes, scales) == (bytes([0x7F] * 32 + [0x7E]), bytes([255, 127]))


@pytest.mark.parametrize("name", ["int8", "e4m3", "e5m2", "hifloat8", "e2m1", "e1m2"])
def test_both_casts_agree_at_and_beside_every_16_bit_value(name):
    patterns = np.arange(1 << 16, dtype=np.uint16)
    with np.errstate(all="ignore"):
        exact = np.concatenate(
            [patterns.view(t).astype(np.float32) for t in (np.float16, ml_dtypes.bfloat16)]
        )
        values = np.concatenate(
            [exact, np.nextafter(exact, np.float32(INF)), np.nextafter(exact, np.float32(-INF))]
        )
        ours = encode(values, FORMATS[name])
    np.testing.assert_array_equal(ours, reference.quantise(values[None], 0, name)[0][0].view(np.uint8))


@pytest.mark.parametrize(("mode", "name"), COMBINATIONS)
def test_both_quantisers_agree_over_the_whole_range(mode, name):
    random = np.random.default_rng(mode)
    for exponent in range(-140, 130, 3):
        with np.errstate(over="ignore"):
            row = np.ldexp(random.standard_normal(290), exponent).astype(ml_dtypes.bfloat16)
        row[random.integers(290)] = random.choice([0, 0, 0, -0.0, -INF, -NAN])
        factors = random.random(1 if mode == 1 else 290, np.float32) if mode in (1, 2, 3) else None
        assert by_kernel(row, mode, name, factors) == by_reference(row, mode, name, factors), exponent
