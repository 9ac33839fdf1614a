/* The arithmetic of reduce SQEs. Integers wrap, floats round to nearest even, and EQUAL assigns. */

static float from_half(uint16_t half)
{
    int exponent = half >> 10 & 0x1F, fraction = half & 0x3FF;
    float magnitude = exponent == 0x1F ? (fraction ? NAN : INFINITY)
                      : exponent       ? ldexpf(fraction + 0x400, exponent - 25) : ldexpf(fraction, -24);
    return half & 0x8000 ? -magnitude : magnitude;
}

static uint16_t to_half(float value)
{
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    float magnitude = fabsf(value);
    if (isnan(value) || magnitude >= 65520.0f)
        return sign | (isnan(value) ? 0x7E00 : 0x7C00);
    int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
    /* The leading 1 and any carry from rounding add themselves to the exponent field. */
    return sign | (((exponent + 14) << 10) + (int)nearbyintf(ldexpf(magnitude, 10 - exponent)));
}

static float from_bfloat(uint16_t bfloat)
{
    return (union { uint32_t bits; float value; }){(uint32_t)bfloat << 16}.value;
}

static uint16_t to_bfloat(float value)
{
    uint32_t bits = (union { float value; uint32_t bits; }){value}.bits;
    return isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

#define REDUCE(stored, computed, widen, narrow)                                  \
    for (uint64_t at = 0; at + sizeof(stored) <= length; at += sizeof(stored)) { \
        stored present, incoming;                                                \
        memcpy(&present, target + at, sizeof present);                           \
        memcpy(&incoming, source + at, sizeof incoming);                         \
        computed a = widen(present), b = widen(incoming);                        \
        if (kind == SQE_SDMA_OP_KIND_ADD)                                        \
            present = narrow(a + b);                                             \
        else if (kind == SQE_SDMA_OP_KIND_MAX ? b > a : kind == SQE_SDMA_OP_KIND_MIN ? b < a : true) \
            present = incoming;                                                  \
        memcpy(target + at, &present, sizeof present);                           \
    }                                                                            \
    break
#define REDUCE_INTEGERS(type) REDUCE(type, int64_t, (int64_t), (type))

static void reduce(int opcode, uint8_t *target, const uint8_t *source, uint64_t length)
{
    int kind = opcode & 0xF;
    switch (opcode >> 4) {
    case SQE_SDMA_DATA_TYPE_INT8: REDUCE_INTEGERS(int8_t);
    case SQE_SDMA_DATA_TYPE_INT16: REDUCE_INTEGERS(int16_t);
    case SQE_SDMA_DATA_TYPE_INT32: REDUCE_INTEGERS(int32_t);
    case SQE_SDMA_DATA_TYPE_UINT8: REDUCE_INTEGERS(uint8_t);
    case SQE_SDMA_DATA_TYPE_UINT16: REDUCE_INTEGERS(uint16_t);
    case SQE_SDMA_DATA_TYPE_UINT32: REDUCE_INTEGERS(uint32_t);
    case SQE_SDMA_DATA_TYPE_FP16: REDUCE(uint16_t, float, from_half, to_half);
    case SQE_SDMA_DATA_TYPE_FP32: REDUCE(float, float, (float), (float));
    case SQE_SDMA_DATA_TYPE_BFP16: REDUCE(uint16_t, float, from_bfloat, to_bfloat);
    }
}
