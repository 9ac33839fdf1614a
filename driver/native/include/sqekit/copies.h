// DataCopy and DataCopyPad. Their strides are gaps, from the end of one block to the start of the next.
#pragma once

namespace AscendC {

struct DataCopyParams {
    uint16_t blockCount = 1, blockLen = 0;
    union { uint16_t srcStride = 0, srcGap; };
    union { uint16_t dstStride = 0, dstGap; };

    DataCopyParams() = default;
    __aicore__ DataCopyParams(uint16_t count, uint16_t length, uint16_t srcGap, uint16_t dstGap)
        : blockCount(count), blockLen(length), srcStride(srcGap), dstStride(dstGap)
    {
    }
};

struct DataCopyExtParams {
    uint16_t blockCount = 1;
    uint32_t blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;

    DataCopyExtParams() = default;
    __aicore__ DataCopyExtParams(uint16_t count, uint32_t length, uint32_t srcGap, uint32_t dstGap, uint32_t reserved)
        : blockCount(count), blockLen(length), srcStride(srcGap), dstStride(dstGap), rsv(reserved)
    {
    }
};

template <typename T>
struct DataCopyPadExtParams {
    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    T paddingValue{};

    DataCopyPadExtParams() = default;
    __aicore__ DataCopyPadExtParams(bool pad, uint8_t left, uint8_t right, T value)
        : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value)
    {
    }
};

// Its value is the bits of an element.
struct DataCopyPadParams : DataCopyPadExtParams<uint64_t> {
    using DataCopyPadExtParams::DataCopyPadExtParams;
};

}  // namespace AscendC

namespace sqekit {

constexpr uint64_t BLOCK = AscendC::ONE_BLK_SIZE;

inline void require_at_most(const char *name, uint64_t value, uint64_t most)
{
    if (value > most)
        sqekit_fail("%s is %llu, but at most %llu is allowed", name, (unsigned long long)value, (unsigned long long)most);
}

template <typename Params>
inline bool moves_anything(const Params &params)
{
    require_at_most("blockCount", params.blockCount, 4095);
    require_at_most("blockLen", params.blockLen, 2097151);
    return params.blockCount && params.blockLen;
}

inline void copy_blocks(uint64_t target, uint64_t source, const AscendC::DataCopyParams &params)
{
    uint64_t length = params.blockLen * BLOCK;
    if (moves_anything(params))
        sqekit_copy(target, source, length, params.blockCount, length + params.dstStride * BLOCK,
                    length + params.srcStride * BLOCK);
}

// The device drops what does not fill a block.
inline AscendC::DataCopyParams one_block_of(uint64_t bytes)
{
    require_at_most("the number of 32-byte blocks", bytes / BLOCK, UINT16_MAX);
    return {1, uint16_t(bytes / BLOCK), 0, 0};
}

// Each row fills whole blocks of UB. Only padding that was asked for has a known value.
template <typename T, typename Params, typename Value>
inline void copy_in_padded(uint64_t target, uint64_t source, const Params &params,
                           const AscendC::DataCopyPadExtParams<Value> &pad)
{
    uint64_t left = pad.leftPadding * sizeof(T), right = pad.rightPadding * sizeof(T), length = params.blockLen;
    require_at_most("leftPadding, in bytes,", left, BLOCK);
    require_at_most("rightPadding, in bytes,", right, BLOCK);
    if (!moves_anything(params))
        return;
    T value;
    memset(&value, SQEKIT_POISON, sizeof value);
    if (pad.isPad && (left || right))
        memcpy(&value, &pad.paddingValue, sizeof value);
    uint64_t row = whole_blocks(left + length + right), stride = row + params.dstStride * BLOCK;
    sqekit_copy(target + left, source, length, params.blockCount, stride, length + params.srcStride);
    if (left)
        sqekit_fill(target, left, params.blockCount, stride, repeated(value));
    if (row > left + length)
        sqekit_fill(target + left + length, row - left - length, params.blockCount, stride, repeated(value));
}

template <typename Params>
inline void copy_out_unpadded(uint64_t target, uint64_t source, const Params &params)
{
    uint64_t length = params.blockLen;
    if (moves_anything(params))
        sqekit_copy(target, source, length, params.blockCount, length + params.dstStride,
                    whole_blocks(length) + params.srcStride * BLOCK);
}

}  // namespace sqekit

namespace AscendC {

template <typename T>
__aicore__ inline void DataCopy(const LocalTensor<T> &dst, const GlobalTensor<T> &src, const DataCopyParams &params)
{
    sqekit::copy_blocks(sqekit::operand(dst), sqekit::operand(src), params);
}

template <typename T>
__aicore__ inline void DataCopy(const GlobalTensor<T> &dst, const LocalTensor<T> &src, const DataCopyParams &params)
{
    sqekit::copy_blocks(sqekit::operand(dst), sqekit::operand(src), params);
}

// Within UB it is work for pipe V.
template <typename T>
__aicore__ inline void DataCopy(const LocalTensor<T> &dst, const LocalTensor<T> &src, const DataCopyParams &params)
{
    sqekit::copy_blocks(sqekit::operand(dst), sqekit::operand(src), params);
}

template <typename T, template <typename> class Target, template <typename> class Source>
__aicore__ inline void DataCopy(const Target<T> &dst, const Source<T> &src, uint32_t count)
{
    DataCopy(dst, src, sqekit::one_block_of(count * sizeof(T)));
}

template <typename T>
__aicore__ inline void DataCopyPad(const LocalTensor<T> &dst, const GlobalTensor<T> &src,
                                   const DataCopyExtParams &params, const DataCopyPadExtParams<T> &pad)
{
    sqekit::copy_in_padded<T>(sqekit::operand(dst), sqekit::operand(src), params, pad);
}

template <typename T>
__aicore__ inline void DataCopyPad(const LocalTensor<T> &dst, const GlobalTensor<T> &src,
                                   const DataCopyParams &params, const DataCopyPadParams &pad)
{
    sqekit::copy_in_padded<T>(sqekit::operand(dst), sqekit::operand(src), params, pad);
}

template <typename T>
__aicore__ inline void DataCopyPad(const GlobalTensor<T> &dst, const LocalTensor<T> &src, const DataCopyExtParams &params)
{
    sqekit::copy_out_unpadded(sqekit::operand(dst), sqekit::operand(src), params);
}

template <typename T>
__aicore__ inline void DataCopyPad(const GlobalTensor<T> &dst, const LocalTensor<T> &src, const DataCopyParams &params)
{
    sqekit::copy_out_unpadded(sqekit::operand(dst), sqekit::operand(src), params);
}

}  // namespace AscendC
