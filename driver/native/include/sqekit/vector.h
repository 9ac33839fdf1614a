// Enough work for pipe V to check the events around it: element-wise operations in their `count` form.
#pragma once

namespace sqekit {

template <typename T>
constexpr const char *of_type(const char *f16, const char *f32, const char *i16, const char *i32)
{
    static_assert(std::is_same_v<T, half> || std::is_same_v<T, float> || std::is_same_v<T, int16_t> ||
                      std::is_same_v<T, int32_t>,
                  "vector arithmetic takes half, float, int16_t or int32_t");
    return std::is_same_v<T, half> ? f16 : std::is_same_v<T, float> ? f32 : sizeof(T) == 2 ? i16 : i32;
}

inline uint64_t vector_count(int32_t count)
{
    if (count < 0)
        sqekit_fail("a vector operation cannot have %d elements", count);
    return count;
}

}  // namespace sqekit

#define SQEKIT_FORMULA(function) \
    sqekit::of_type<T>(function " float16", function " float32", function " int16", function " int32")

#define SQEKIT_OF_TWO_TENSORS(Name, function)                                                              \
    template <typename T>                                                                                  \
    __aicore__ inline void Name(const LocalTensor<T> &dst, const LocalTensor<T> &src0,                     \
                                const LocalTensor<T> &src1, int32_t count)                                 \
    {                                                                                                      \
        sqekit_vector(SQEKIT_FORMULA(function), sqekit::vector_count(count), sqekit::operand(dst),         \
                      sqekit::operand(src0), sqekit::operand(src1), 0);                                    \
    }

#define SQEKIT_OF_TENSOR_AND_SCALAR(Name, function)                                                        \
    template <typename T>                                                                                  \
    __aicore__ inline void Name(const LocalTensor<T> &dst, const LocalTensor<T> &src,                      \
                                std::common_type_t<T> scalar, int32_t count)                               \
    {                                                                                                      \
        sqekit_vector(SQEKIT_FORMULA(function), sqekit::vector_count(count), sqekit::operand(dst),         \
                      sqekit::operand(src), 0, sqekit::repeated(scalar));                                  \
    }

namespace AscendC {

SQEKIT_OF_TWO_TENSORS(Add, "add")
SQEKIT_OF_TWO_TENSORS(Sub, "subtract")
SQEKIT_OF_TWO_TENSORS(Mul, "multiply")
SQEKIT_OF_TWO_TENSORS(Max, "maximum")
SQEKIT_OF_TWO_TENSORS(Min, "minimum")
SQEKIT_OF_TENSOR_AND_SCALAR(Adds, "add")
SQEKIT_OF_TENSOR_AND_SCALAR(Muls, "multiply")

template <typename T>
__aicore__ inline void Duplicate(const LocalTensor<T> &dst, std::common_type_t<T> scalar, int32_t count)
{
    static_assert(sizeof(T) == 2 || sizeof(T) == 4, "Duplicate takes elements of 2 or 4 bytes");
    sqekit_vector(sizeof(T) == 2 ? "copy uint16" : "copy uint32", sqekit::vector_count(count), sqekit::operand(dst),
                  0, 0, sqekit::repeated(scalar));
}

}  // namespace AscendC

#undef SQEKIT_FORMULA
#undef SQEKIT_OF_TWO_TENSORS
#undef SQEKIT_OF_TENSOR_AND_SCALAR
