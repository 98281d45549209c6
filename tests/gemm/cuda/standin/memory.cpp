/* Device memory, pinned memory and copies.
 *
 * A device address is the real one with a tag in its top bits, so the host faults if it follows one. A kernel gets its
 * arguments with that tag taken off, and put on addresses of the host's own memory instead. Each allocation ends at a
 * guard page, as nearly as its alignment allows; under ASan its bounds are exact. */
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <vector>

#include "tests/gemm/cuda/standin/state.h"

using namespace standin;

namespace {

constexpr uintptr_t TAG = uintptr_t{0xde71} << 48;
constexpr size_t PAGE_BYTES = 4096, GUARD_BYTES = 64 << 10, ALIGNMENT = 256;
constexpr size_t SPOILT_BYTES = 256 << 10; /* how much of a new allocation is filled with NaN */
constexpr int PINNED = -1;

struct allocation {
    int card; /* or PINNED */
    char *mapping, *data;
    size_t mapping_bytes, bytes;
};

/* By the end of the mapping, guards included. */
std::map<uintptr_t, allocation> &allocations() {
    static auto *const all = new std::map<uintptr_t, allocation>;
    return *all;
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
char *flip_tag(const void *address) { return reinterpret_cast<char *>(reinterpret_cast<uintptr_t>(address) ^ TAG); }

const allocation *find(const void *real) {
    auto found = allocations().upper_bound(reinterpret_cast<uintptr_t>(real));
    return found != allocations().end() && real >= found->second.mapping ? &found->second : nullptr;
}

bool holds(const allocation *block, const char *real, size_t bytes) {
    return block && real >= block->data && bytes <= block->bytes && size_t(real - block->data) <= block->bytes - bytes;
}

bool is_device(const void *address) { return reinterpret_cast<uintptr_t>(flip_tag(address)) >> 48 == 0; }

/* Numbers are not mistaken for addresses: Linux puts a program's memory this high, and the page must be in use. */
bool is_host_address(char *word) {
    uintptr_t value = reinterpret_cast<uintptr_t>(word);
    unsigned char page = 0;
    return value >> 46 == 1 && mincore(word - value % PAGE_BYTES, 1, &page) == 0 && page & 1;
}

cudaError_t allocate(int card, size_t bytes, void **out) {
    if (cudaError_t error = check_no_capture()) return error;
    *out = nullptr;
    if (bytes == 0) return cudaSuccess;
    if (card != PINNED &&
        (bytes > driver().memory_bytes || driver().cards[card].used_bytes > driver().memory_bytes - bytes))
        return cudaErrorMemoryAllocation;
    size_t open_bytes = hg_round_up(bytes, PAGE_BYTES), mapping_bytes = open_bytes + 2 * GUARD_BYTES;
    char *mapping = static_cast<char *>(
        mmap(nullptr, mapping_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (mapping == MAP_FAILED) return cudaErrorMemoryAllocation;
    char *open = mapping + GUARD_BYTES, *data = open + open_bytes - hg_round_up(bytes, ALIGNMENT);
    if (mprotect(open, open_bytes, PROT_READ | PROT_WRITE) != 0) die("the host has no memory left");
    memset(open, 0xff, hg_min(open_bytes, SPOILT_BYTES));
    ASAN_POISON_MEMORY_REGION(open, data - open);
    ASAN_POISON_MEMORY_REGION(data + bytes, open + open_bytes - (data + bytes));
    allocations()[reinterpret_cast<uintptr_t>(mapping + mapping_bytes)] = {card, mapping, data, mapping_bytes, bytes};
    driver().counts.live_objects++;
    driver().counts.allocations++;
    if (card != PINNED) {
        driver().cards[card].used_bytes += bytes;
        driver().counts.device_bytes += bytes;
    }
    *out = card == PINNED ? data : flip_tag(data);
    return cudaSuccess;
}

cudaError_t release(const void *address, bool is_pinned) {
    if (!address) return cudaSuccess;
    if (cudaError_t error = check_no_capture()) return error;
    const void *real = is_pinned ? address : flip_tag(address);
    const allocation *found = find(real);
    if (!found || found->data != real || (found->card == PINNED) != is_pinned)
        return refuse(cudaErrorInvalidValue, "freeing what is not an allocation of that kind");
    const allocation block = *found;
    finish_card(is_pinned ? current_card() : block.card);
    allocations().erase(reinterpret_cast<uintptr_t>(block.mapping + block.mapping_bytes));
    ASAN_UNPOISON_MEMORY_REGION(block.mapping + GUARD_BYTES, PAGE_BYTES);
    ASAN_UNPOISON_MEMORY_REGION(block.mapping + block.mapping_bytes - GUARD_BYTES - PAGE_BYTES, PAGE_BYTES);
    munmap(block.mapping, block.mapping_bytes);
    driver().counts.live_objects--;
    if (!is_pinned) {
        driver().cards[block.card].used_bytes -= block.bytes;
        driver().counts.device_bytes -= block.bytes;
    }
    return cudaSuccess;
}

/* One end of a copy, which may be pageable, pinned or on any card. NULL if it overruns an allocation. */
char *copy_end(const void *address, size_t bytes) {
    char *real = is_device(address) ? flip_tag(address) : static_cast<char *>(const_cast<void *>(address));
    const allocation *block = find(real);
    return holds(block, real, bytes) || (!block && !is_device(address)) ? real : nullptr;
}

char *live_end(const void *address, size_t bytes) {
    char *real = copy_end(address, bytes);
    if (!real) die("memory at %p was freed before the copy that uses it ran", address);
    return real;
}

bool is_pageable(const void *address) { return !is_device(address) && !find(address); }

/* As in the manual's "API synchronization behavior": pageable memory is read at once and written before the call
 * returns, while pinned memory is touched only when the stream gets there. */
cudaError_t copy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    if (bytes == 0) return cudaSuccess;
    cudaMemcpyKind real_kind = is_device(from) ? is_device(to) ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost
                               : is_device(to) ? cudaMemcpyHostToDevice
                                               : cudaMemcpyHostToHost;
    if (kind != cudaMemcpyDefault && kind != real_kind)
        return refuse(cudaErrorInvalidValue, "a copy's direction does not match its addresses");
    if (!copy_end(to, bytes) || !copy_end(from, bytes))
        return refuse(cudaErrorInvalidValue, "a copy reaches outside its allocation");
    if (is_capturing(stream) && (is_pageable(to) || is_pageable(from)))
        return refuse(cudaErrorStreamCaptureUnsupported, "capturing a copy of pageable memory");
    std::vector<char> staged;
    if (is_pageable(from)) staged.assign(static_cast<const char *>(from), static_cast<const char *>(from) + bytes);
    cudaError_t error = enqueue(stream, [=, staged = std::move(staged)] {
        driver().counts.uploads += real_kind == cudaMemcpyHostToDevice;
        driver().counts.downloads += real_kind == cudaMemcpyDeviceToHost;
        memcpy(live_end(to, bytes), staged.empty() ? live_end(from, bytes) : staged.data(), bytes);
    });
    return !error && is_pageable(to) ? finish_stream(stream) : error;
}

cudaError_t fill(void *to, int value, size_t bytes, cudaStream_t stream) {
    if (bytes == 0) return cudaSuccess;
    if (!resolve(current_card(), to, bytes))
        return refuse(cudaErrorInvalidValue, "a fill reaches outside its allocation");
    return enqueue(stream, [=] { memset(live_end(to, bytes), value, bytes); });
}

} // namespace

namespace standin {

void *resolve(int card, const void *address, size_t bytes) {
    char *real = flip_tag(address);
    const allocation *block = find(real);
    return holds(block, real, bytes) && block->card == card ? real : nullptr;
}

void translate_arguments(int card, void *arguments, size_t bytes) {
    for (size_t at = 0; at + sizeof(char *) <= bytes; at += sizeof(char *)) {
        char *word;
        memcpy(&word, static_cast<char *>(arguments) + at, sizeof word);
        const allocation *block = find(flip_tag(word));
        if (block ? block->card == card : !find(word) && is_host_address(word)) word = flip_tag(word);
        memcpy(static_cast<char *>(arguments) + at, &word, sizeof word);
    }
}

} // namespace standin

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    return call(__func__, CREATES, [&] { return allocate(current_card(), size, devPtr); });
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned) {
    return call(__func__, CREATES, [&] { return allocate(PINNED, size, pHost); });
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned) {
    return call(__func__, USES, [&] {
        *pDevice = pHost;
        return find(pHost) ? cudaSuccess : refuse(cudaErrorInvalidValue, "mapping memory that is not pinned");
    });
}

cudaError_t cudaFree(void *devPtr) {
    return call(__func__, RELEASES, [&] { return release(devPtr, false); });
}

cudaError_t cudaFreeHost(void *ptr) {
    return call(__func__, RELEASES, [&] { return release(ptr, true); });
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    return call(__func__, USES, [&] {
        *total = driver().memory_bytes;
        *free = hg_max(*total - driver().cards[current_card()].used_bytes, 0);
        return cudaSuccess;
    });
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
    return call(__func__, USES, [&] { return copy(dst, src, count, kind, stream); });
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    return call(__func__, USES, [&] { return fill(devPtr, value, count, stream); });
}
