// TPipe shares out UB and event ids. A TBuf is plain memory; a queue sets and waits for events as well.
#pragma once

namespace AscendC {
class TPipe;
}

namespace sqekit {

inline AscendC::TPipe *current_pipe;
constexpr int NO_EVENT = -1;

// One buffer of a queue.
struct Slot {
    AscendC::TBuffAddr memory;
    bool taken;
    int event, id;  // the set that nobody has waited for yet
};

template <typename T>
__aicore__ inline AscendC::LocalTensor<T> tensor_at(const AscendC::TBuffAddr &memory)
{
    AscendC::LocalTensor<T> tensor;
    tensor.address_ = memory;
    return tensor;
}

}  // namespace sqekit

__aicore__ inline AscendC::TPipe *GetTPipePtr()
{
    if (!sqekit::current_pipe)
        sqekit_fail("GetTPipePtr() needs a TPipe, and this kernel has none");
    return sqekit::current_pipe;
}

namespace AscendC {

using ::GetTPipePtr;

template <TPosition position = TPosition::VECCALC>
class TBuf {
public:
    template <typename T>
    __aicore__ LocalTensor<T> Get() const
    {
        return GetWithOffset<T>(memory_.dataLen / sizeof(T), 0);
    }

    template <typename T>
    __aicore__ LocalTensor<T> Get(uint32_t size) const
    {
        return GetWithOffset<T>(size, 0);
    }

    template <typename T>
    __aicore__ LocalTensor<T> GetWithOffset(uint32_t size, uint32_t offset) const
    {
        if (!memory_.logicPos)
            sqekit_fail("this TBuf has not been given to InitBuffer");
        sqekit::require_at_most("the end of a tensor in its TBuf", offset + size * sizeof(T), memory_.dataLen);
        return LocalTensor<T>(position, memory_.bufferAddr + offset, size);
    }

private:
    friend TPipe;
    TBuffAddr memory_;
};

template <TPosition from, TPosition to, int32_t depth>
class TQueBind;

class TPipe {
public:
    TPipe() { sqekit::current_pipe = this; }
    TPipe(const TPipe &) = delete;
    ~TPipe() { Destroy(); }

    void Destroy()
    {
        if (sqekit::current_pipe != this)
            return;
        Reset();
        pipe_barrier(PIPE_ALL);
        sqekit::current_pipe = nullptr;
    }

    void Reset()
    {
        for (; slots_used_; slots_used_--)
            await(slots_[slots_used_ - 1]);
        bytes_used_ = 0;
        memset(ids_taken_, 0, sizeof ids_taken_);
    }

    template <TPosition position>
    bool InitBuffer(TBuf<position> &buffer, uint32_t bytes)
    {
        buffer.memory_ = allocate(position, bytes);
        return true;
    }

    template <TPosition from, TPosition to, int32_t depth>
    bool InitBuffer(TQueBind<from, to, depth> &queue, uint8_t count, uint32_t bytes)
    {
        sqekit::require_at_most("the number of buffers in all queues", slots_used_ + count, MOST_SLOTS);
        queue.slots_ = slots_ + slots_used_;
        queue.count_ = count;
        while (count--)
            slots_[slots_used_++] = {allocate(from == TPosition::GM ? to : from, bytes), false, sqekit::NO_EVENT, 0};
        return true;
    }

    template <HardEvent event>
    TEventID FetchEventID() const
    {
        return free_id(int(event));
    }
    TEventID FetchEventID(HardEvent event) const { return free_id(int(event)); }

    template <HardEvent event>
    TEventID AllocEventID()
    {
        return take_id(int(event));
    }

    template <HardEvent event>
    void ReleaseEventID(TEventID id)
    {
        ids_taken_[int(event)] &= ~(1 << id);
    }

private:
    template <TPosition, TPosition, int32_t>
    friend class TQueBind;
    enum { MOST_SLOTS = 64 };

    TBuffAddr allocate(TPosition position, uint32_t bytes)
    {
        uint64_t start = bytes_used_;
        bytes_used_ += sqekit::whole_blocks(bytes);
        sqekit::require_at_most("the UB that InitBuffer has given out", bytes_used_, sqekit_here()->ub_bytes);
        return {uint32_t(bytes_used_ - start), start, uint8_t(position)};
    }

    int free_id(int event) const
    {
        int id = __builtin_ctz(~ids_taken_[event]);
        if (id == SQEKIT_EVENT_IDS)
            sqekit_fail("all %d ids of this event are taken", SQEKIT_EVENT_IDS);
        return id;
    }

    int take_id(int event)
    {
        int id = free_id(event);
        ids_taken_[event] |= 1 << id;
        return id;
    }

    void signal(sqekit::Slot &slot, pipe_t source, pipe_t target)
    {
        slot.event = sqekit::event(source, target);
        slot.id = take_id(slot.event);
        set_flag(source, target, slot.id);
    }

    void await(sqekit::Slot &slot)
    {
        if (slot.event == sqekit::NO_EVENT)
            return;
        sqekit_wait_flag(slot.event / sqekit::PIPES, slot.event % sqekit::PIPES, slot.id);
        ids_taken_[slot.event] &= ~(1 << slot.id);
        slot.event = sqekit::NO_EVENT;
    }

    uint64_t bytes_used_ = 0;
    int slots_used_ = 0;
    sqekit::Slot slots_[MOST_SLOTS];
    uint8_t ids_taken_[sqekit::PIPES * sqekit::PIPES] = {};
};

template <TPosition from, TPosition to, int32_t depth>
class TQueBind {
    static constexpr pipe_t PRODUCER = from == TPosition::VECOUT && to == TPosition::GM ? PIPE_V : PIPE_MTE2;
    static constexpr pipe_t CONSUMER = from == TPosition::GM && to == TPosition::VECIN ? PIPE_V : PIPE_MTE3;
    static_assert(PRODUCER == PIPE_V || CONSUMER == PIPE_V || (from == TPosition::VECIN && to == TPosition::VECOUT) ||
                      (from == TPosition::VECOUT && to == TPosition::VECIN),
                  "a TQue is modelled at VECIN and at VECOUT, and a TQueBind between the two");
    static_assert(depth > 0, "a TQue of depth 0 is not modelled");

public:
    template <typename T>
    LocalTensor<T> AllocTensor()
    {
        for (int tried = 0; tried < count_; tried++) {
            sqekit::Slot &slot = slots_[next_++ % count_];
            if (slot.taken)
                continue;
            slot.taken = true;
            GetTPipePtr()->await(slot);
            return sqekit::tensor_at<T>(slot.memory);
        }
        sqekit_fail("AllocTensor finds none of the queue's %d buffers free", count_);
    }

    template <typename T>
    bool EnQue(const LocalTensor<T> &tensor)
    {
        sqekit::require_at_most("the number of tensors in the queue", queued_ + 1, depth);
        sqekit::Slot &slot = slot_of(tensor.address_);
        queue_[(first_ + queued_++) % depth] = &slot;
        GetTPipePtr()->signal(slot, PRODUCER, CONSUMER);
        return true;
    }

    template <typename T>
    LocalTensor<T> DeQue()
    {
        if (!queued_)
            sqekit_fail("DeQue finds the queue empty");
        sqekit::Slot &slot = *queue_[first_];
        first_ = (first_ + 1) % depth, queued_--;
        GetTPipePtr()->await(slot);
        return sqekit::tensor_at<T>(slot.memory);
    }

    template <typename T>
    void FreeTensor(const LocalTensor<T> &tensor)
    {
        sqekit::Slot &slot = slot_of(tensor.address_);
        slot.taken = false;
        GetTPipePtr()->signal(slot, CONSUMER, PRODUCER);
    }

    void FreeAllEvent()
    {
        for (int index = 0; index < count_; index++)
            GetTPipePtr()->await(slots_[index]);
    }

    bool HasTensorInQue() const { return queued_; }
    bool VacantInQue() const { return queued_ < depth; }
    int32_t GetTensorCountInQue() const { return queued_; }

private:
    friend TPipe;

    sqekit::Slot &slot_of(const TBuffAddr &memory) const
    {
        for (sqekit::Slot *slot = slots_; slot < slots_ + count_; slot++)
            if (memory.bufferAddr - slot->memory.bufferAddr < slot->memory.dataLen && slot->taken &&
                slot->event == sqekit::NO_EVENT)
                return *slot;
        sqekit_fail("this tensor is not one that the queue has handed out, by AllocTensor or DeQue");
    }

    sqekit::Slot *slots_ = nullptr, *queue_[depth];
    int count_ = 0, first_ = 0, queued_ = 0;
    uint64_t next_ = 0;
};

template <TPosition position, int32_t depth>
class TQue : public TQueBind<position == TPosition::VECIN ? TPosition::GM : position,
                             position == TPosition::VECIN ? position : TPosition::GM, depth> {};

}  // namespace AscendC
