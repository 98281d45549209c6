/* The stand-in must catch the mistakes that it is there to catch. Each test makes some on purpose. */
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "gemm/cuda/primitives.cuh"

extern "C" {
#include "tests/gemm/cuda/settings.h"
}

namespace {

enum { COUNT = 128, BYTES = COUNT * sizeof(int) };

struct rig {
    cudaStream_t stream = nullptr;
    int *device = nullptr, *pinned = nullptr;

    rig() {
        assert_int_equal(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
        assert_int_equal(cudaMalloc(&device, BYTES), cudaSuccess);
        assert_int_equal(cudaHostAlloc(&pinned, BYTES, cudaHostAllocDefault), cudaSuccess);
    }
    ~rig() {
        cudaFreeHost(pinned);
        cudaFree(device);
        cudaStreamDestroy(stream);
    }

    template <typename Kernel, typename... Arguments>
    cudaError_t launch(Kernel kernel, dim3 grid, int threads, size_t shared_bytes, Arguments... arguments) {
        const cudaLaunchConfig_t config = {grid, dim3(threads), shared_bytes, stream, nullptr, 0};
        return cudaLaunchKernelEx(&config, kernel, arguments...);
    }

    /* One block of COUNT threads, whose results arrive in `pinned`. */
    template <typename Kernel, typename... Arguments> void run(Kernel kernel, Arguments... arguments) {
        assert_int_equal(launch(kernel, 1, COUNT, 16 * COUNT, arguments...), cudaSuccess);
        assert_int_equal(cudaMemcpyAsync(pinned, device, BYTES, cudaMemcpyDeviceToHost, stream), cudaSuccess);
        assert_int_equal(cudaStreamSynchronize(stream), cudaSuccess);
    }
};

/* The mistake, made in a child, must end it, with these words on its stderr. */
void expect_death(const char *words, void (*mistake)(rig &)) {
    int ends[2], status = 0;
    assert_int_equal(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        const rlimit no_core = {};
        setrlimit(RLIMIT_CORE, &no_core);
        signal(SIGSEGV, SIG_DFL);
        dup2(ends[1], STDERR_FILENO);
        rig on;
        mistake(on);
        _exit(0);
    }
    close(ends[1]);
    char said[8192] = "";
    FILE *from = fdopen(ends[0], "r");
    said[fread(said, 1, sizeof said - 1, from)] = '\0';
    fclose(from);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_not_equal(status, 0);
    if (!strstr(said, words)) fail_msg("\"%s\" lacks \"%s\"", said, words);
}

__global__ void number(int *out) { out[threadIdx.x] = threadIdx.x; }

__global__ void reverse(int *out, bool has_barrier) {
    int *shared = hg_dynamic_shared<int>();
    shared[threadIdx.x] = threadIdx.x;
    if (has_barrier) __syncthreads();
    out[threadIdx.x] = shared[COUNT - 1 - threadIdx.x];
}

/* The upper half of each warp leaves early. */
__global__ void sum_halves(int *out) {
    int sum = threadIdx.x;
    if (threadIdx.x % 32 >= 16) return;
    for (int distance = 8; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    __syncthreads();
    out[threadIdx.x] = sum;
}

__global__ void split_warp() {
    if (threadIdx.x % 2)
        __syncthreads();
    else
        __syncwarp();
}

template <int pending> __global__ void copy_twice(int *data) {
    int *shared = hg_dynamic_shared<int>();
    if (threadIdx.x > 0) return;
    for (int group = 0; group < 2; group++) {
        hg_copy_async_part(shared + 4 * group, data + 8 + 4 * group, 4);
        hg_copy_commit();
    }
    hg_copy_wait<pending>();
    memcpy(data, shared, 32);
}

void blocks_have_barriers_and_shuffles(void **) {
    rig on;
    on.run(reverse, on.device, true);
    for (int i = 0; i < COUNT; i++) assert_int_equal(on.pinned[i], COUNT - 1 - i);
    on.run(sum_halves, on.device);
    for (int i = 0; i < COUNT; i++) assert_int_equal(on.pinned[i], i % 32 < 16 ? i / 32 * 512 + 120 : COUNT - 1 - i);
}

void a_missing_barrier_or_wait_gives_wrong_answers(void **) {
    rig on;
    on.run(reverse, on.device, false);
    assert_int_equal(on.pinned[0], -1);
    on.run(number, on.device);
    on.run(copy_twice<1>, on.device);
    const int first_only[] = {8, 0, 0, 0, -1, -1, -1, -1}, both[] = {8, 0, 0, 0, 12, 0, 0, 0};
    assert_memory_equal(on.pinned, first_only, sizeof first_only);
    on.run(copy_twice<0>, on.device);
    assert_memory_equal(on.pinned, both, sizeof both);
}

void what_would_crash_or_hang_a_card_is_fatal(void **) {
    const char *const outside = "outside its card's allocations";
    expect_death("hangs", [](rig &on) { on.run(split_warp); });
    expect_death("misaligned", [](rig &on) { on.run(copy_twice<0>, on.device + 1); });
    expect_death(outside, [](rig &on) { on.run(number, on.device + 1); });
    expect_death("", [](rig &on) { *static_cast<volatile int *>(on.device) = 1; });
    expect_death(outside, [](rig &on) {
        int host[COUNT] = {};
        on.run(number, host);
    });
    expect_death(outside, [](rig &on) {
        cudaFree(on.device);
        on.launch(number, 1, COUNT, 0, on.device);
        cudaStreamSynchronize(on.stream);
    });
    standin_set("CARDS", "2");
    expect_death(outside, [](rig &first) {
        cudaSetDevice(1);
        rig second;
        second.run(number, first.device);
    });
}

void work_waits_until_it_is_waited_for(void **) {
    rig on, other;
    on.pinned[0] = 1;
    cudaMemcpyAsync(on.device, on.pinned, BYTES, cudaMemcpyHostToDevice, on.stream);
    on.pinned[0] = 2; /* too soon */
    int seen;
    cudaMemcpyAsync(&seen, on.device, sizeof seen, cudaMemcpyDeviceToHost, other.stream);
    assert_int_equal(seen, -1);
    cudaEvent_t copied;
    cudaEventCreateWithFlags(&copied, cudaEventDisableTiming);
    cudaEventRecord(copied, on.stream);
    cudaStreamWaitEvent(other.stream, copied, 0);
    cudaMemcpyAsync(&seen, on.device, sizeof seen, cudaMemcpyDeviceToHost, other.stream);
    assert_int_equal(seen, 2);
    float elapsed_ms;
    assert_int_equal(cudaEventElapsedTime(&elapsed_ms, copied, copied), cudaErrorInvalidResourceHandle);
    cudaEventDestroy(copied);
}

void bad_copies_and_launches_are_refused(void **) {
    standin_set("CARDS", "2");
    standin_set("CAPABILITY", "75");
    rig on;
    assert_int_equal(cudaMemcpyAsync(on.device, on.pinned, 4, cudaMemcpyDeviceToHost, on.stream),
                     cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpyAsync(on.device + 1, on.pinned, BYTES, cudaMemcpyDefault, on.stream),
                     cudaErrorInvalidValue);
    assert_int_equal(cudaFree(on.device + 1), cudaErrorInvalidValue);
    assert_int_equal(on.launch(number, 0, 1, 0, on.device), cudaErrorInvalidConfiguration);
    assert_int_equal(on.launch(number, dim3(1, 65536), 1, 0, on.device), cudaErrorInvalidConfiguration);
    assert_int_equal(on.launch(number, 1, 1025, 0, on.device), cudaErrorInvalidConfiguration);
    assert_int_equal(on.launch(number, 1, 1, 64 << 10, on.device), cudaErrorInvalidValue);
    const cudaFuncAttribute limit = cudaFuncAttributeMaxDynamicSharedMemorySize;
    assert_int_equal(cudaFuncSetAttribute(number, limit, 65 << 10), cudaErrorInvalidValue);
    assert_int_equal(cudaFuncSetAttribute(number, limit, 64 << 10), cudaSuccess);
    assert_int_equal(on.launch(number, 1, 1, 64 << 10, on.device), cudaSuccess);
    cudaSetDevice(1);
    assert_int_equal(on.launch(number, 1, 1, 0, on.device), cudaErrorInvalidResourceHandle);
}

void a_capture_runs_nothing_and_forbids_allocating(void **) {
    rig on;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamBeginCapture(on.stream, cudaStreamCaptureModeThreadLocal);
    on.launch(number, 1, COUNT, 0, on.pinned);
    assert_int_equal(cudaStreamEndCapture(on.stream, &graph), cudaSuccess);
    cudaGraphInstantiate(&runnable, graph, 0);
    cudaGraphDestroy(graph);
    cudaStreamSynchronize(on.stream);
    assert_int_equal(on.pinned[5], -1);
    cudaGraphLaunch(runnable, on.stream);
    cudaStreamSynchronize(on.stream);
    assert_int_equal(on.pinned[5], 5);
    cudaGraphExecDestroy(runnable);

    void *memory;
    cudaStreamBeginCapture(on.stream, cudaStreamCaptureModeThreadLocal);
    assert_int_equal(cudaMalloc(&memory, 1), cudaErrorStreamCaptureUnsupported);
    assert_int_equal(cudaStreamEndCapture(on.stream, &graph), cudaErrorStreamCaptureInvalidated);
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        standin_test(blocks_have_barriers_and_shuffles),
        standin_test(a_missing_barrier_or_wait_gives_wrong_answers),
        standin_test(what_would_crash_or_hang_a_card_is_fatal),
        standin_test(work_waits_until_it_is_waited_for),
        standin_test(bad_copies_and_launches_are_refused),
        standin_test(a_capture_runs_nothing_and_forbids_allocating),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
