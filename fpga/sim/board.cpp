#include "fpga/sim/board.h"

#include <cstdio>
#include <ert.h>
#include <utility>
#include <xrt.h>

#include "fpga/core.h"
#include "fpga/sim/card.h"

namespace helmgemm {
namespace {

/* Buffers lie above 4 GiB and a page apart, so an address that is cut short or overruns meets a bus error. */
constexpr uint64_t first_address = uint64_t{1} << 38, page_bytes = 4096, cycles_between_looks = 2048;

uint64_t setting(const char *name, uint64_t usual, uint64_t most) {
    const char *text = std::getenv(name);
    return text && *text ? std::min<uint64_t>(std::strtoull(text, nullptr, 10), most) : usual;
}

hg_core_timing timing() {
    return {HG_SIM_LATENCY_CYCLES, static_cast<int>(setting("HELMGEMM_FPGA_SIM_STALLS", HG_SIM_STALL_PERCENT, 90)), 1};
}

buffer::bytes allocate_bytes(size_t size) {
    buffer::bytes bytes(static_cast<char *>(std::calloc(size, 1)), std::free);
    if (!bytes) throw std::bad_alloc();
    return bytes;
}

} // namespace

board::board()
    : core(hg_core_model_create(timing()), hg_core_model_destroy), next_address(first_address),
      free_bytes(uint64_t{HG_SIM_MEMORY_MIB} << 20),
      runs_before_hang(setting("HELMGEMM_FPGA_SIM_HANG_AFTER", UINT64_MAX, UINT64_MAX)) {
    if (!core) throw std::bad_alloc();
    hg_core_model_write(core.get(), HG_CORE_REG_GLOBAL_INTERRUPT, 1);
    hg_core_model_write(core.get(), HG_CORE_REG_INTERRUPT_ENABLE, 1);
    worker = std::thread(&board::work, this);
}

board::~board() {
    {
        const std::lock_guard lock(mutex);
        is_stopping = true;
    }
    has_work.notify_one();
    worker.join();
}

unsigned board::allocate(void *host, size_t size, unsigned flags) {
    auto added = std::make_shared<buffer>();
    const bool is_on_card = !(flags & XCL_BO_FLAGS_EXECBUF);
    added->size = size, added->flags = flags;
    if (!host) added->own_host = allocate_bytes(size);
    added->host = host ? static_cast<char *>(host) : added->own_host.get();
    if (is_on_card) added->card = allocate_bytes(size);

    std::unique_lock lock(mutex);
    if (is_on_card && size > free_bytes) throw std::bad_alloc();
    const unsigned handle = next_handle++;
    buffers[handle] = added;
    if (!is_on_card) return handle;
    free_bytes -= size;
    added->address = next_address;
    next_address += (size / page_bytes + 2) * page_bytes;
    lock.unlock();

    std::unique_lock core_lock(core_mutex);
    if (hg_core_model_map(core.get(), added->address, added->card.get(), size)) return handle;
    core_lock.unlock();
    release(handle);
    throw std::bad_alloc();
}

void board::release(unsigned handle) {
    const std::shared_ptr<buffer> found = find(handle);
    if (found && found->card) {
        const std::lock_guard lock(core_mutex);
        hg_core_model_unmap(core.get(), found->address);
    }
    const std::lock_guard lock(mutex);
    if (found && found->card) free_bytes += found->size;
    buffers.erase(handle);
}

std::shared_ptr<buffer> board::find(unsigned handle) {
    const std::lock_guard lock(mutex);
    const auto found = buffers.find(handle);
    return found == buffers.end() ? nullptr : found->second;
}

void board::submit(std::shared_ptr<buffer> command) {
    const std::lock_guard lock(mutex);
    commands.push_back(std::move(command));
    has_work.notify_one();
}

bool board::wait(int timeout_ms) {
    std::unique_lock lock(mutex);
    has_ended.wait_for(lock, std::chrono::milliseconds(timeout_ms), [this] { return has_news; });
    return std::exchange(has_news, false);
}

uint32_t board::read_register(uint32_t offset) {
    const std::lock_guard lock(core_mutex);
    return hg_core_model_read(core.get(), offset);
}

/* A command holds the registers from offset 0, of which the first four are not arguments. */
bool board::execute(const buffer &command) {
    const auto *start = reinterpret_cast<const ert_start_kernel_cmd *>(command.host);
    const uint32_t *registers = &start->cu_mask + 1 + start->extra_cu_masks;
    std::unique_lock core_lock(core_mutex);
    for (uint32_t i = 4; i + 1 + start->extra_cu_masks < start->count; i++)
        hg_core_model_write(core.get(), 4 * i, registers[i]);
    hg_core_model_write(core.get(), HG_CORE_REG_CONTROL, HG_CORE_START);
    while (!hg_core_model_run(core.get(), cycles_between_looks)) {
        core_lock.unlock();
        if (const std::lock_guard lock(mutex); is_stopping) return false;
        core_lock.lock();
    }
    const bool is_done = hg_core_model_read(core.get(), HG_CORE_REG_CONTROL) & HG_CORE_DONE;
    hg_core_model_write(core.get(), HG_CORE_REG_INTERRUPT_STATUS, 1);
    const char *violation = hg_core_model_violation(core.get());
    if (violation) std::fprintf(stderr, "the simulated core broke a rule of AXI: %s\n", violation);
    return is_done && !violation;
}

void board::work() {
    pthread_setname_np(pthread_self(), "hg-fpga-sim");
    std::unique_lock lock(mutex);
    for (;; runs_before_hang--) {
        has_work.wait(lock, [this] { return is_stopping || (runs_before_hang > 0 && !commands.empty()); });
        if (is_stopping) return;
        const std::shared_ptr<buffer> command = std::move(commands.front());
        commands.pop_front();
        lock.unlock();
        const bool is_complete = execute(*command);
        lock.lock();
        reinterpret_cast<ert_packet *>(command->host)->state =
            is_complete ? ERT_CMD_STATE_COMPLETED : ERT_CMD_STATE_ERROR;
        has_news = true;
        has_ended.notify_all();
    }
}

} // namespace helmgemm
