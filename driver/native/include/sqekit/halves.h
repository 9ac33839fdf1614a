// The 16-bit floating types, which host compilers have only on some targets. Arithmetic goes through float.
#pragma once

namespace sqekit {

template <int fraction_bits>
class Float16 {
public:
    Float16() = default;
    __aicore__ constexpr Float16(double value) : bits_(rounded(value)) {}

    __aicore__ operator float() const
    {
        int exponent = (bits_ & INFINITE) >> fraction_bits, fraction = bits_ & (ONE - 1);
        float size = (bits_ & INFINITE) == INFINITE ? (fraction ? __builtin_nanf("") : __builtin_inff())
                     : exponent ? __builtin_ldexp(ONE + fraction, exponent - BIAS - fraction_bits)
                                : __builtin_ldexp(fraction, 1 - BIAS - fraction_bits);
        return bits_ & SIGN ? -size : size;
    }

    __aicore__ Float16 &operator+=(float other) { return *this = *this + other; }
    __aicore__ Float16 &operator-=(float other) { return *this = *this - other; }
    __aicore__ Float16 &operator*=(float other) { return *this = *this * other; }
    __aicore__ Float16 &operator/=(float other) { return *this = *this / other; }

private:
    enum { SIGN = 0x8000, ONE = 1 << fraction_bits, INFINITE = SIGN - ONE, BIAS = INFINITE / ONE / 2 };

    static constexpr uint16_t rounded(double value)
    {
        int sign = __builtin_copysign(1, value) < 0 ? SIGN : 0, exponent = BIAS;
        double size = __builtin_fabs(value), unit = 1.0 / ONE;  // of the fraction's last place
        for (; size < ONE * unit && exponent > 1; exponent--)
            unit /= 2;
        for (; size >= 2 * ONE * unit && exponent <= 2 * BIAS; exponent++)
            unit *= 2;
        if (exponent > 2 * BIAS || size != size)
            return sign | INFINITE | (size == size ? 0 : ONE / 2);
        // The sum rounds to an integer. A fraction that rounds up to 2 carries into the exponent.
        return sign | ((exponent - 1) * ONE + int(size / unit + 0x1p52 - 0x1p52));
    }

    uint16_t bits_;
};

}  // namespace sqekit

using half = sqekit::Float16<10>;
using bfloat16_t = sqekit::Float16<7>;
