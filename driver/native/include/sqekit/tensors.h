// Typed views of global memory and of UB.
#pragma once

namespace AscendC {

// A vector core has no other positions.
enum class TPosition : uint8_t { GM = 0, VECIN = 9, VECOUT = 10, VECCALC = 11, LCM = VECCALC };
using QuePosition = TPosition;

enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };

template <typename T>
class GlobalTensor {
public:
    using PrimType = T;

    __aicore__ void SetGlobalBuffer(__gm__ T *buffer, uint64_t size = 0) { address_ = buffer, size_ = size; }
    __aicore__ const __gm__ T *GetPhyAddr() const { return address_; }
    __aicore__ __gm__ T *GetPhyAddr(uint64_t offset) const { return address_ + offset; }
    __aicore__ uint64_t GetSize() const { return size_; }
    __aicore__ T GetValue(uint64_t offset) const { return address_[offset]; }
    __aicore__ void SetValue(uint64_t offset, T value) const { address_[offset] = value; }
    __aicore__ __gm__ T &operator()(uint64_t offset) const { return address_[offset]; }
    // L2 is coherent, so this changes the device's speed and no result.
    __aicore__ void SetL2CacheHint(CacheMode) {}

    __aicore__ GlobalTensor operator[](uint64_t offset) const
    {
        GlobalTensor rest;
        rest.SetGlobalBuffer(address_ + offset, size_ > offset ? size_ - offset : 0);
        return rest;
    }

    template <typename Other>
    __aicore__ GlobalTensor<Other> ReinterpretCast() const
    {
        GlobalTensor<Other> same;
        same.SetGlobalBuffer((__gm__ Other *)address_, size_ * sizeof(T) / sizeof(Other));
        return same;
    }

private:
    __gm__ T *address_ = nullptr;
    uint64_t size_ = 0;
};

// Libraries fill this in themselves, to make a tensor from a pointer or an offset.
struct TBuffAddr {
    static constexpr uint64_t UNSET = uint64_t(1) << 63;
    uint32_t dataLen = 0;
    uint64_t bufferAddr = UNSET;
    uint8_t logicPos = 0;
};

template <typename T>
class LocalTensor {
public:
    using PrimType = T;
    TBuffAddr address_;

    LocalTensor() = default;
    __aicore__ LocalTensor(TPosition position, uint32_t offset, uint32_t size)
        : address_{uint32_t(size * sizeof(T)), offset, uint8_t(position)}
    {
    }

    __aicore__ uint64_t GetPhyAddr(uint32_t offset = 0) const
    {
        if (address_.bufferAddr - TBuffAddr::UNSET <= UINT32_MAX)
            sqekit_fail("this LocalTensor has not been given any memory");
        return sqekit_ub_address(address_.bufferAddr) + offset * sizeof(T);
    }
    __aicore__ uint32_t GetSize() const { return address_.dataLen / sizeof(T); }
    __aicore__ void SetSize(uint32_t size) { address_.dataLen = size * sizeof(T); }
    __aicore__ void SetBufferLen(uint32_t bytes) { address_.dataLen = bytes; }
    __aicore__ int32_t GetPosition() const { return address_.logicPos; }
    __aicore__ T GetValue(uint32_t offset) const { return (*this)(offset); }
    __aicore__ T &operator()(uint32_t offset) const { return *reinterpret_cast<T *>(GetPhyAddr(offset)); }

    template <typename Value>
    __aicore__ void SetValue(uint32_t offset, Value value) const
    {
        (*this)(offset) = static_cast<T>(value);
    }

    __aicore__ LocalTensor operator[](uint32_t offset) const
    {
        LocalTensor rest = *this;
        rest.address_.bufferAddr += offset * sizeof(T);
        rest.SetSize(GetSize() > offset ? GetSize() - offset : 0);
        return rest;
    }

    template <typename Other>
    __aicore__ LocalTensor<Other> ReinterpretCast() const
    {
        LocalTensor<Other> same;
        same.address_ = address_;
        return same;
    }
};

enum class Hardware : uint8_t { UB };

// Hands out UB from its start, with no gaps, for kernels that have no TPipe.
template <Hardware = Hardware::UB>
class LocalMemAllocator {
public:
    __aicore__ uint32_t GetCurAddr() const { return used_; }

    template <TPosition position, typename T>
    __aicore__ LocalTensor<T> Alloc(uint32_t size)
    {
        LocalTensor<T> tensor(position, used_, size);
        used_ += size * sizeof(T);
        return tensor;
    }

    template <TPosition position, typename T, uint32_t size>
    __aicore__ LocalTensor<T> Alloc() { return Alloc<position, T>(size); }
    template <typename T, uint32_t size>
    __aicore__ LocalTensor<T> Alloc() { return Alloc<T>(size); }
    template <typename T>
    __aicore__ LocalTensor<T> Alloc(uint32_t size) { return Alloc<TPosition::VECCALC, T>(size); }

private:
    uint32_t used_ = 0;
};

constexpr int32_t ONE_BLK_SIZE = 32;

}  // namespace AscendC

namespace sqekit {

__aicore__ inline uint64_t whole_blocks(uint64_t bytes)
{
    return (bytes + AscendC::ONE_BLK_SIZE - 1) / AscendC::ONE_BLK_SIZE * AscendC::ONE_BLK_SIZE;
}

// The address of an operand of a copy or of a vector operation.
template <typename T>
__aicore__ inline uint64_t operand(const AscendC::LocalTensor<T> &tensor)
{
    uint64_t address = tensor.GetPhyAddr();
    if (address % AscendC::ONE_BLK_SIZE)
        sqekit_fail("a LocalTensor operand must start on a 32-byte boundary, not at UB offset %lld",
                    (long long)(address - sqekit_here()->ub));
    return address;
}

template <typename T>
__aicore__ inline uint64_t operand(const AscendC::GlobalTensor<T> &tensor)
{
    return address_of(tensor.GetPhyAddr());
}

// Eight bytes of this value, over and over.
template <typename T>
inline uint64_t repeated(const T &value)
{
    static_assert(sizeof(uint64_t) % sizeof(T) == 0, "an element has 1, 2, 4 or 8 bytes");
    uint64_t pattern;
    for (size_t at = 0; at < sizeof pattern; at += sizeof value)
        memcpy(reinterpret_cast<char *>(&pattern) + at, &value, sizeof value);
    return pattern;
}

}  // namespace sqekit
