// The 16-bit floating types, which host compilers have only on some targets. Arithmetic goes through float.
#pragma once

namespace sqekit {

template <int fraction_bits>
class Float16 {
public:
    Float16() = default;
    __aicore__ Float16(double value) : bits_(rounded(value)) {}

    __aicore__ operator float() const
    {
        int exponent = (bits_ & INFINITE) >> fraction_bits, fraction = bits_ & (ONE - 1);
        float size = (bits_ & INFINITE) == INFINITE ? (fraction ? __builtin_nanf("") : __builtin_inff())
                     : exponent ? __builtin_ldexp(ONE + fraction, exponent - BIAS - fraction_bits)
                                : __builtin_ldexp(fraction, 1 - BIAS - fraction_bits);
        return bits_ & SIGN ? -size : size;
    }

private:
    enum { SIGN = 0x8000, ONE = 1 << fraction_bits, INFINITE = SIGN - ONE, BIAS = INFINITE / ONE / 2 };

    static uint16_t rounded(double value)
    {
        int sign = __builtin_signbit(value) ? SIGN : 0;
        double size = __builtin_fabs(value);
        if (!(size < __builtin_ldexp(1, BIAS + 1)))
            return sign | INFINITE | (size == size ? 0 : ONE / 2);
        int exponent = size < __builtin_ldexp(1, 1 - BIAS) ? 1 - BIAS : __builtin_ilogb(size);
        // A fraction that rounds up to 2 carries into the exponent.
        int fraction = __builtin_rint(__builtin_ldexp(size, fraction_bits - exponent));
        return sign | ((exponent + BIAS - 1) * ONE + fraction);
    }

    uint16_t bits_;
};

}  // namespace sqekit

using half = sqekit::Float16<10>;
using bfloat16_t = sqekit::Float16<7>;
