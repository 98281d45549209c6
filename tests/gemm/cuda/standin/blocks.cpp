/* Runs a kernel: block after block, each thread a fibre that runs until it must wait for others.
 *
 * A warp gets as far ahead as it can before the next one starts, and odd blocks start from the last warp, so a missing
 * barrier gives wrong answers. Blocks run last first. */
#include "tests/gemm/cuda/standin/blocks.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <csignal>
#include <map>

#include "tests/gemm/cuda/standin/primitives.h"
#include "tests/gemm/cuda/standin/state.h"

using namespace standin;

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

/* Saves this stack in `from` and goes on with `to`. swapcontext would make a system call each time. */
extern "C" __attribute__((visibility("hidden"))) void standin_switch(void **from, void *to);
asm(R"(
    .pushsection .text
standin_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace {

enum { MAX_THREADS = 1024, MAX_ARGUMENT_BYTES = 32764, STACK_BYTES = 256 << 10, SAVED_REGISTERS = 6 };

struct fibre {
    void *stack;
    uint3 index;
    unsigned mask; /* this and the next two say what it waits for in its warp */
    warp_operation combine;
    void *operands;
    std::vector<async_copy> copies;
};

/* A bit for each lane. A live lane that is neither ready nor meeting is at the block's barrier. */
struct warp {
    unsigned live, ready, meeting;
};

struct grid_run {
    cudaLaunchConfig_t config;
    any_kernel kernel;
    void (*invoke)(any_kernel, const void *);
    std::vector<char> call;
};

struct multiprocessor {
    const grid_run *run;
    pthread_t host_thread;
    void *host_stack, *shared;
    struct sigaction host_action;
    int thread, warp_count, warp_step;
    warp warps[MAX_THREADS / LANES];
    fibre fibres[MAX_THREADS];
} machine;

/* Moves to a warp with a lane that can run, opening the barrier if need be. Gives -1 when all threads have exited. */
int next_warp(int at) {
    unsigned live = 0, meeting = 0;
    for (int seen = 0; seen < machine.warp_count; seen++, at = (at + machine.warp_step) % machine.warp_count) {
        if (machine.warps[at].ready) return at;
        live |= machine.warps[at].live;
        meeting |= machine.warps[at].meeting;
    }
    if (meeting) kernel_fault("hangs: lanes wait in a warp operation that others never reach");
    if (!live) return -1;
    for (int w = 0; w < machine.warp_count; w++) machine.warps[w].ready = machine.warps[w].live;
    return next_warp(machine.warp_step == 1 ? 0 : machine.warp_count - 1);
}

void resume_another(void **from) {
    int at = machine.thread / LANES;
    if (!machine.warps[at].ready) at = next_warp(at);
    if (at < 0) return standin_switch(from, machine.host_stack);
    machine.thread = at * LANES + __builtin_ctz(machine.warps[at].ready);
    fibre &next = machine.fibres[machine.thread];
    threadIdx = next.index;
    if (from != &next.stack) standin_switch(from, next.stack);
}

/* Carries out the operation that this thread waits in, if all of its lanes have come. */
void try_meeting(int thread) {
    warp &lanes = machine.warps[thread / LANES];
    const fibre &waiter = machine.fibres[thread], *first = &machine.fibres[thread - thread % LANES];
    unsigned members = waiter.mask & lanes.live;
    if (members & ~lanes.meeting) return;
    void *operands[LANES] = {};
    for (unsigned left = members; left; left &= left - 1) {
        int lane = __builtin_ctz(left);
        if (first[lane].mask != waiter.mask || first[lane].combine != waiter.combine) return;
        operands[lane] = first[lane].operands;
    }
    waiter.combine(operands);
    lanes.meeting &= ~members;
    lanes.ready |= members;
}

/* A fibre lasts for the process, and is the same thread of every block. */
void fibre_main() {
    for (const int thread = machine.thread;;) {
        machine.run->invoke(machine.run->kernel, machine.run->call.data());
        machine.fibres[thread].copies.clear();
        warp &lanes = machine.warps[thread / LANES];
        lanes.ready &= ~(1u << thread % LANES);
        lanes.live &= ~(1u << thread % LANES);
        for (int lane = 0; lanes.meeting && lane < LANES; lane++)
            if (lanes.meeting >> lane & 1) try_meeting(thread - thread % LANES + lane);
        resume_another(&machine.fibres[thread].stack);
    }
}

void *new_stack(int thread) {
    char *low =
        static_cast<char *>(mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (low == MAP_FAILED || mprotect(low, 1, PROT_NONE) != 0) die("no memory for a thread's stack");
    /* Tops at different offsets keep the stacks out of each other's cache sets. */
    auto *top = reinterpret_cast<any_kernel *>(low + STACK_BYTES - thread % 64 * 320);
    top[-2] = fibre_main;
    return top - 2 - SAVED_REGISTERS;
}

uint3 unflatten(uint64_t at, dim3 size) { return make_uint3(at % size.x, at / size.x % size.y, at / size.x / size.y); }

uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

void on_bad_address(int, siginfo_t *, void *) {
    if (pthread_equal(pthread_self(), machine.host_thread))
        kernel_fault("made a misaligned access, or one outside its card's allocations");
    sigaction(SIGSEGV, &machine.host_action, nullptr);
}

void run_block(uint64_t block, int threads) {
    blockIdx = unflatten(block, gridDim);
    if (machine.shared) memset(machine.shared, 0xff, machine.run->config.dynamicSmemBytes);
    for (int w = 0, left = threads; left > 0; w++, left -= LANES) {
        unsigned live = left < LANES ? (1u << left) - 1 : ~0u;
        machine.warps[w] = {live, live, 0};
    }
    machine.warp_step = block % 2 ? machine.warp_count - 1 : 1;
    machine.thread = block % 2 ? threads - 1 : 0;
    resume_another(&machine.host_stack);
}

void run_grid(int card, grid_run run) {
    translate_arguments(card, run.call.data(), run.call.size());
    gridDim = run.config.gridDim;
    blockDim = run.config.blockDim;
    const int threads = volume(blockDim);
    for (int thread = 0; thread < threads; thread++) {
        fibre &each = machine.fibres[thread];
        if (!each.stack) each.stack = new_stack(thread);
        each.index = unflatten(thread, blockDim);
    }
    machine.run = &run;
    machine.warp_count = hg_divide_up(threads, LANES);
    machine.host_thread = pthread_self();
    size_t shared_bytes = run.config.dynamicSmemBytes;
    if (shared_bytes && posix_memalign(&machine.shared, 128, shared_bytes) != 0) die("no memory for shared memory");
    struct sigaction action = {};
    action.sa_sigaction = on_bad_address;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &machine.host_action);
    for (uint64_t block = volume(gridDim); block-- > 0;) run_block(block, threads);
    sigaction(SIGSEGV, &machine.host_action, nullptr);
    free(machine.shared);
    machine.shared = nullptr;
    machine.run = nullptr;
}

/* A kernel has a limit on each card. */
int &shared_limit(const void *kernel) {
    static auto *const limits = new std::map<std::pair<int, const void *>, int>;
    return limits->try_emplace({current_card(), kernel}, DEFAULT_SHARED_BYTES).first->second;
}

} // namespace

namespace standin {

cudaError_t launch(const cudaLaunchConfig_t *config, any_kernel kernel, void (*invoke)(any_kernel, const void *),
                   const void *call, size_t call_bytes) {
    return standin::call("cudaLaunchKernelEx", USES, [&] {
        const dim3 grid = config->gridDim, block = config->blockDim;
        if (!volume(grid) || grid.x > INT32_MAX || grid.y > UINT16_MAX || grid.z > UINT16_MAX)
            return refuse(cudaErrorInvalidConfiguration, "a grid that is empty or too large");
        if (!volume(block) || volume(block) > MAX_THREADS || block.z > 64)
            return refuse(cudaErrorInvalidConfiguration, "a block that is empty or too large");
        if (config->dynamicSmemBytes > size_t(shared_limit(reinterpret_cast<const void *>(kernel))))
            return refuse(cudaErrorInvalidValue, "more dynamic shared memory than the kernel's limit on this card");
        if (call_bytes > MAX_ARGUMENT_BYTES) return refuse(cudaErrorInvalidValue, "too many bytes of arguments");
        const char *bytes = static_cast<const char *>(call);
        grid_run run = {*config, kernel, invoke, {bytes, bytes + call_bytes}};
        return enqueue_kernel(config->stream, [card = current_card(), run] { run_grid(card, run); });
    });
}

void wait_for_block() {
    machine.warps[machine.thread / LANES].ready &= ~(1u << machine.thread % LANES);
    resume_another(&machine.fibres[machine.thread].stack);
}

void meet_warp(unsigned mask, warp_operation combine, void *operands) {
    const unsigned lane_bit = 1u << machine.thread % LANES;
    if (!(mask & lane_bit)) kernel_fault("is not in the mask of its own warp operation");
    fibre &self = machine.fibres[machine.thread];
    self.mask = mask;
    self.combine = combine;
    self.operands = operands;
    warp &lanes = machine.warps[machine.thread / LANES];
    lanes.ready &= ~lane_bit;
    lanes.meeting |= lane_bit;
    try_meeting(machine.thread);
    resume_another(&self.stack);
}

std::vector<async_copy> &copies_of_thread() { return machine.fibres[machine.thread].copies; }

void *dynamic_shared() { return machine.shared; }

void kernel_fault(const char *why) {
    const char *kernel = reinterpret_cast<const char *>(machine.run->kernel);
    Dl_info file;
    dladdr(kernel, &file);
    die("thread %d of block (%u, %u, %u) %s\nTo name the kernel: addr2line -Cfe %s %#tx", machine.thread, blockIdx.x,
        blockIdx.y, blockIdx.z, why, file.dli_fname, kernel - static_cast<const char *>(file.dli_fbase));
}

} // namespace standin

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value) {
    return call(__func__, USES, [&] {
        if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize) die("function attribute %d is not simulated", attr);
        if (value > max_shared_bytes()) return refuse(cudaErrorInvalidValue, "more shared memory than the card has");
        shared_limit(func) = value;
        return cudaSuccess;
    });
}
