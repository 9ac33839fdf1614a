// Core 0 writes a payload and signals round `round`; core 1 waits in one of many styles, and reads the payload.
#include "common.h"

using Word = __gm__ uint32_t *;

__aicore__ inline uint32_t fetch(Word flag)
{
    flush(flag);
    return *flag;
}

__aicore__ inline uint32_t copy_in(Word flag)
{
    DataCopyPad(ub(64), gm(flag), DataCopyExtParams{1, 4, 0, 0, 0}, {});
    sync<HardEvent::MTE2_S>();
    return ub(64).GetValue(0);
}

__aicore__ inline void counting_wait(Word flag, uint32_t round)
{
    for (Word tries = flag + 512;; ++*tries) {
        flush(flag);
        if (*flag == round)  // declared
            break;
    }
}

__aicore__ inline void wait_in_style(int style, Word flag, uint32_t round)
{
    switch (style) {
    case 0:
        while (fetch(flag) != round) {}
        break;
    case 1:  // the first read may hit the line that the last round left in the cache
        while (*(volatile Word)flag < round)
            flush(flag);
        break;
    case 2:  // the first read is outside the loop
        for (uint32_t seen = *flag; seen != round; seen = *flag)
            dcci(flag, ENTIRE_DATA_CACHE);
        break;
    case 3:
        while (fetch(flag) == round - 1) {}
        break;
    case 4:
        while (copy_in(flag) != round) {}
        break;
    case 5:
        for (int tries = 0; fetch(flag) != round; tries++) {
            ASCENDC_ASSERT(tries < 1000000, {});
            for (int delay = 0; delay < 100; delay++) {}
        }
        break;
    case 6:  // two flags in one line
        do {
            flush(flag);
        } while (flag[0] + flag[1] != 2 * round);
        break;
    case 7:  // by way of a second word of global memory
        do {
            DataCopyPad(ub(64), gm(flag), DataCopyExtParams{1, 4, 0, 0, 0}, {});
            sync<HardEvent::MTE2_MTE3>();
            DataCopyPad(gm(flag + 256), ub(64), DataCopyExtParams{1, 4, 0, 0, 0});
            PipeBarrier<PIPE_ALL>();
        } while (fetch(flag + 256) != round);
        break;
    case 8:
        for (int64_t start = GetSystemCycle(); int32_t(fetch(flag) - round) < 0;)
            ASCENDC_ASSERT(GetSystemCycle() - start < 3000000000, {});
        break;
    case 9:  // whichever is ready first
        for (int left = 3, which = 0; left; which ^= 1)
            if (left >> which & 1 && fetch(flag + which) == round)
                left ^= 1 << which;
        break;
    case 10:  // both are read, but the second is compared only once the first is there
        for (int tries = 0; tries < 100000; tries++) {
            uint32_t first = fetch(flag + 1), second = fetch(flag);
            if (first == round && second == round)
                break;
        }
        break;
    case 11:  // the flag is a float
        for (float wanted = __builtin_bit_cast(float, round); __builtin_bit_cast(float, fetch(flag)) != wanted;) {}
        break;
    case 12:  // it sleeps for 20 ms between tries
        while (fetch(flag) != round)
            for (int64_t start = GetSystemCycle(); GetSystemCycle() - start < 1000000;) {}
        break;
    default:
        counting_wait(flag, round);
    }
}

KERNEL exchange(Word payload, Word flag, int style, uint32_t rounds, bool signals_early)
{
    for (uint32_t round = 1; round <= rounds; round++) {
        Word slot = payload + 16 * round;
        if (GetBlockIdx() == 0) {
            if (!signals_early)
                send(slot, 100 + round);
            send(flag + 1, round);
            send(flag, round);
            if (signals_early)
                send(slot, 100 + round);
        } else {
            wait_in_style(style, flag, round);
            uint32_t value = fetch(slot);
            ASCENDC_ASSERT(signals_early || value == 100 + round, {});
        }
        SyncAll();
    }
}

// At most two messages are unread. The first waits pass whatever the reader has done.
KERNEL credits(Word ring, Word sent, Word taken)
{
    for (uint32_t count = 0; count < 12; count++) {
        Word slot = ring + 16 * (count % 2);
        if (GetBlockIdx() == 0) {
            while (count - fetch(taken) >= 2) {}
            send(slot, count + 7);
            send(sent, count + 1);
        } else {
            while (fetch(sent) <= count) {}
            ASCENDC_ASSERT(fetch(slot) == count + 7, {});
            send(taken, count + 1);
        }
    }
}

KERNEL runs_ahead(Word flag, bool exact)
{
    if (GetBlockIdx() == 0)
        send(flag, 1), send(flag, 2);
    else if (exact)
        while (fetch(flag) != 1) {}
    else
        while (fetch(flag) < 1) {}
}

// The loop reads the payload too, and before the flag.
KERNEL reads_too_soon(Word payload, Word flag)
{
    if (GetBlockIdx() == 0) {
        send(payload, 7);
        send(flag, 1);
    } else {
        do {
            fetch(payload);
        } while (!fetch(flag));
    }
}

KERNEL gives_up(Word flag)
{
    for (int tries = 0; tries < 100 && fetch(flag) != 77; tries++) {}
}

KERNEL never_reset(Word payload, Word flag, uint32_t round)
{
    if (GetBlockIdx() == 0) {
        send(payload, round);
        send(flag, round);
    } else {
        await(flag);
        fetch(payload);
    }
}

// Core 1 reads what core 0 writes, in ways that only look like waiting.
KERNEL look_alike(Word word, Word out, int style)
{
    uint32_t sum = 0;
    if (GetBlockIdx() == 0)
        send(word, 9);
    else if (style == 0)
        sum = fetch(word) ? 1 : 2;
    else if (style == 1)
        for (int round = 0; round < 10; round++)
            sum += fetch(word);
    else if (style == 2)
        for (uint32_t index = 0; index < *word; index++)
            sum += index;
    else if (style == 3)
        for (uint32_t index = 0; index < fetch(word); index++)
            out[index] = index;
    else if (style == 4)
        for (int round = 0; round < 100; round++)
            send(word, fetch(word) + 1);
    else if (style == 5)
        for (int round = 0; round < 100; round++)
            sum += copy_in(word);
    else
        for (int round = 0; round < 100; round++) {
            DataCopy(ub(0), gm(word), 8);
            PipeBarrier<PIPE_ALL>();
        }
}

KERNEL sums_one_word(Word word, Word out, int rounds)
{
    uint32_t sum = 0;
    for (int round = 0; round < rounds; round++)
        sum += copy_in(word) + fetch(word);
    *out = sum;
}

KERNEL forgets_the_flush(Word flag)
{
    if (GetBlockIdx() == 0)
        send(flag, 1);
    else
        while (!*(volatile Word)flag) {}  // no flush
}

KERNEL waits_in_vain(Word flag)
{
    do {
        flush(flag);
    } while (*flag != 77);  // in vain
}

static int passes;

KERNEL counts_its_passes(Word flag, Word out)
{
    int local = 0;
    do {
        passes++, local++;
        printf("pass %d\n", passes);
        flush(flag);
    } while (!*flag);
    out[0] = passes, out[1] = local;
}
