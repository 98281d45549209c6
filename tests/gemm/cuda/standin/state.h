/* What the stand-in's parts share. Like a driver it has one state for the process, under one lock, and work runs on
 * the thread that waits for it. */
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <mutex>
#include <string>

#include "base/compiler.h"
#include "tests/gemm/cuda/standin/standin.h"

namespace standin {

enum { MAX_CARDS = 16, MULTIPROCESSORS = 4, DEFAULT_SHARED_BYTES = 48 << 10 };

struct card_state {
    cudaError_t fault;
    size_t used_bytes;
    uint64_t busy_ns;
    uint64_t energy_step, energy_mj; /* NVML's counter, as of its last step */
};

struct driver_state {
    std::recursive_mutex lock;
    int card_count, capability;
    size_t memory_bytes;
    std::string missing, fault_file, failing_call;
    long calls_until_failure;
    bool keeps_failing;
    uint64_t reset_ns;
    card_state cards[MAX_CARDS];
    standin_counts counts;
};

/* cards.cpp */
driver_state &driver();
int current_card();
bool is_missing(const char *part);
int max_shared_bytes();
/* Counts a call, and says whether it is one that was set to fail. */
bool is_injected(const char *name);
void explain_refusal(const char *why);
/* For what would be a crash or a hang on a card. It aborts, so that no fallback to the CPU can hide the bug. */
[[noreturn]] void die(const char *format, ...) HG_PRINTF(1, 2);

template <typename Status> Status refuse(Status status, const char *why) {
    explain_refusal(why);
    return status;
}

/* Each runtime function is the body of one of these. A release still happens on a faulted card. */
enum call_kind { USES, CREATES, RELEASES };
cudaError_t call(const char *name, call_kind kind, const std::function<cudaError_t()> &body);

/* memory.cpp */
/* Where `bytes` at a device address of this card really lie; NULL unless one live allocation holds them all. */
void *resolve(int card, const void *address, size_t bytes);
/* Makes the addresses among a kernel's arguments work if the card can reach them, and fault if it cannot. */
void translate_arguments(int card, void *arguments, size_t bytes);

/* streams.cpp */
using work = std::function<void()>;
cudaError_t enqueue(cudaStream_t handle, work task);
/* For a kernel or a GEMM of the current card, which is where faults are injected. */
cudaError_t enqueue_kernel(cudaStream_t handle, const work &task);
bool is_capturing(cudaStream_t handle);
cudaError_t finish_stream(cudaStream_t handle);
void finish_card(int card);
/* For the calls that a capture forbids, such as allocations. It spoils that capture. */
cudaError_t check_no_capture();

} // namespace standin
