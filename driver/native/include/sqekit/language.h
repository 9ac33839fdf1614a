// What the device's compiler builds in. Every source is compiled with this in front.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

#include "calls.h"

// The build looks for these two markers in the preprocessed text, and removes them.
#define __global__ sqekit_marks_a_kernel
#define __ubuf__ sqekit_marks_ub

#ifdef __clang__
#define __aicore__
// The host's fences would do nothing. Where one is used it does not link, as with g++.
extern "C" void __tsan_atomic_thread_fence(int);
#define __atomic_thread_fence __tsan_atomic_thread_fence
#define __sync_synchronize() __tsan_atomic_thread_fence(0)
#else
// g++ has no hook for a struct that goes straight from memory into a call, or from a call into memory.
#define __aicore__ __attribute__((always_inline))
#endif
#define __vector__ __aicore__
#define __gm__
#define __BLOCK_LOCAL__  // every global is
#define GM_ADDR __gm__ uint8_t *

// Expanded in place, these would pass the hooks by.
#define __builtin_memcpy memcpy
#define __builtin_memmove memmove
#define __builtin_memset memset
#define __builtin_memcmp memcmp
// It would run on into the next function.
#define __builtin_unreachable __builtin_trap

namespace sqekit {

template <typename T>
__aicore__ inline uint64_t address_of(T value)
{
    return (uint64_t)value;
}

// On the device UB starts at address 0, so code makes pointers from offsets. Here a cast adds UB's address.
struct UbCast {
    uint64_t address;

    template <typename T>
    __aicore__ UbCast(T value)
        : address(std::is_integral_v<T> || std::is_enum_v<T> ? sqekit_ub_address(address_of(value)) : address_of(value))
    {
    }
    template <typename T>
    __aicore__ operator T *() const
    {
        return (T *)address;
    }
};

template <typename Pointer>
__aicore__ inline Pointer ub_cast(UbCast value)
{
    return value;
}

struct Parameter {
    char kind;  // pointer, boolean, signed, unsigned, floating or other: its first letter
    uint32_t size;
};

struct Export {
    const char *name;
    void (*enter)(const char *arguments);
    const Parameter *parameters;  // ends with one of size 0
};

template <typename T>
constexpr char kind_of()
{
    static_assert(std::is_trivially_copyable_v<T>, "a kernel takes pointers, numbers and plain structs");
    static_assert(sizeof(T) <= 1 << 16, "an argument of a kernel has at most 64 KiB");
    if constexpr (std::is_enum_v<T>)
        return kind_of<std::underlying_type_t<T>>();
    else if constexpr (std::is_integral_v<T>)
        return std::is_same_v<T, bool> ? 'b' : std::is_signed_v<T> ? 's' : 'u';
    else
        return std::is_pointer_v<T> ? 'p' : std::is_same_v<T, float> || std::is_same_v<T, double> ? 'f' : 'o';
}

template <typename T>
const T &take(const char *&cursor)
{
    const T *argument = reinterpret_cast<const T *>(cursor);
    cursor += (sizeof(T) + SQEKIT_ARGUMENT_ALIGNMENT - 1) / SQEKIT_ARGUMENT_ALIGNMENT * SQEKIT_ARGUMENT_ALIGNMENT;
    return *argument;
}

template <auto kernel, typename... Arguments>
struct Entry {
    static constexpr Parameter parameters[] = {{kind_of<Arguments>(), sizeof(Arguments)}..., {0, 0}};

    Entry(const Arguments &...arguments)
    {
        auto not_inlined = kernel;
        not_inlined(arguments...);
    }

    // Braces take the arguments from left to right.
    static void enter(const char *cursor) { Entry{take<Arguments>(cursor)...}; }
};

template <auto kernel, typename... Arguments>
constexpr Export exported(const char *name, void (*)(Arguments...))
{
    return {name, Entry<kernel, Arguments...>::enter, Entry<kernel, Arguments...>::parameters};
}

}  // namespace sqekit

#include "halves.h"
#include "intrinsics.h"
