/* What the stand-in headers call in the bridge. For C and C++. Kernels do not use these names themselves. */
#ifndef SQEKIT_CALLS_H
#define SQEKIT_CALLS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { SQEKIT_PIPE_S, SQEKIT_PIPE_V, SQEKIT_PIPE_MTE2, SQEKIT_PIPE_MTE3, SQEKIT_PIPE_ALL };
enum { SQEKIT_EVENT_IDS = 8, SQEKIT_LINE_BYTES = 64, SQEKIT_POISON = 0xCD, SQEKIT_ARGUMENT_ALIGNMENT = 16 };

/* Where a kernel runs. `heap` has an entry for each PE, and one more for symmetric addresses. */
typedef struct {
    uint64_t pe, pes, block, blocks, ub, ub_bytes, workspace, heap_bytes;
    void **heap;
} sqekit_seat;

const sqekit_seat *sqekit_here(void);
uint64_t sqekit_ub_address(uint64_t offset_or_address);
uint64_t sqekit_cycle(void);

/* Strides run from the start of a row to the start of the next. */
void sqekit_copy(uint64_t target, uint64_t source, uint64_t length, uint64_t rows, uint64_t target_stride,
                 uint64_t source_stride);
void sqekit_fill(uint64_t target, uint64_t length, uint64_t rows, uint64_t stride, uint64_t pattern);
/* `formula` is a numpy function and a type. An input at address 0 is the scalar. */
void sqekit_vector(const char *formula, uint64_t count, uint64_t target, uint64_t left, uint64_t right,
                   uint64_t scalar);
void sqekit_atomic_add(uint64_t address, uint64_t value, uint64_t length);

void sqekit_set_flag(int source, int target, int64_t id);
void sqekit_wait_flag(int source, int target, int64_t id);
void sqekit_pipe_barrier(int pipe);
void sqekit_fence(void);
void sqekit_sync_all(void);
void sqekit_dcci(uint64_t address);
void sqekit_dcci_all(void);

/* Ends the run with a finding. */
__attribute__((noreturn, format(printf, 1, 2))) void sqekit_fail(const char *format, ...);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
