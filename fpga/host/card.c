/* XRT's C functions write the cause of a failure to standard error, and leave no useful errno. */
#include "fpga/host/card.h"

#include <string.h>
#include <xrt/xrt_kernel.h>

#include "base/clock.h"

/* Waits are counted and not timed, so a process that was stopped for a while does not blame the card. */
enum { WAIT_MS = 50 };
enum { PAGE_BYTES = 4096 };

static hg_status read_register(const hg_card *card, uint32_t offset, uint32_t *out, hg_error *err) {
    if (xrtKernelReadRegister(card->kernel, offset, out) == 0) return HG_OK;
    return hg_fail(err, HG_DEVICE, "XRT cannot read the kernel's register %#x", offset);
}

static hg_status identify(hg_card *card, hg_error *err) {
    for (int argument = 0; argument < HG_CORE_ARG_COUNT; argument++)
        if (xrtKernelArgOffset(card->kernel, argument) != hg_core_argument_offset(argument))
            return hg_fail(err, HG_INVALID, "its kernel's argument %d is not where this program puts it", argument);
    uint32_t identity, build;
    HG_TRY(read_register(card, HG_CORE_REG_IDENTITY, &identity, err));
    if (identity != HG_CORE_IDENTITY)
        return hg_fail(err, HG_INVALID, "its kernel is version %#x, and this program drives %#x", identity,
                       HG_CORE_IDENTITY);
    HG_TRY(read_register(card, HG_CORE_REG_BUILD, &build, err));
    card->build = hg_core_build_of(build);
    return card->build.size > 0 ? HG_OK : hg_fail(err, HG_INVALID, "its kernel says that it has no multipliers");
}

hg_status hg_card_open(hg_card *card, const char *address, const hg_xclbin *xclbin, hg_error *err) {
    card->clock_mhz = xclbin->clock_mhz;
    card->device = address ? xrtDeviceOpenByBDF(address) : xrtDeviceOpen(0);
    if (!card->device) return hg_fail(err, HG_DEVICE, "XRT cannot open it");
    if (xrtDeviceLoadXclbin(card->device, xclbin->data) != 0)
        return hg_fail(err, HG_DEVICE, "it does not load this xclbin, which is for the platform '%s'",
                       xclbin->platform);
    card->kernel = xrtPLKernelOpenExclusive(card->device, xclbin->uuid, HG_CORE_KERNEL);
    if (!card->kernel)
        return hg_fail(err, HG_DEVICE,
                       "XRT cannot open its kernel: another process holds it, or the xclbin is damaged");
    HG_TRY(identify(card, err));
    card->run = xrtRunOpen(card->kernel);
    return card->run ? HG_OK : hg_fail(err, HG_DEVICE, "XRT cannot make a run of its kernel");
}

void hg_card_close(hg_card *card) {
    if (card->run) xrtRunClose(card->run);
    if (card->kernel) xrtKernelClose(card->kernel);
    if (card->device) xrtDeviceClose(card->device);
}

hg_status hg_card_allocate(hg_card *card, hg_core_argument argument, size_t bytes, hg_card_buffer *out, hg_error *err) {
    *out = (hg_card_buffer){0};
    bytes = hg_round_up(bytes, PAGE_BYTES);
    HG_TRY(hg_memory_reserve(card->budget, bytes, err));
    out->bytes = bytes;
    out->handle = xrtBOAlloc(card->device, bytes, XRT_BO_FLAGS_NONE, xrtKernelArgGroupId(card->kernel, argument));
    if (out->handle) out->host = xrtBOMap(out->handle);
    if (out->host) return HG_OK;
    hg_card_release(card, out);
    return hg_fail(err, HG_NO_MEMORY, "the card has no memory for %zu more bytes", bytes);
}

void hg_card_release(hg_card *card, hg_card_buffer *buffer) {
    if (buffer->handle) xrtBOFree(buffer->handle);
    hg_memory_release(card->budget, buffer->bytes);
    *buffer = (hg_card_buffer){0};
}

hg_status hg_card_send(const hg_card_buffer *buffer, size_t bytes, hg_error *err) {
    if (xrtBOSync(buffer->handle, XCL_BO_SYNC_BO_TO_DEVICE, bytes, 0) == 0) return HG_OK;
    return hg_fail(err, HG_DEVICE, "copying %zu bytes to the card failed", bytes);
}

hg_status hg_card_fetch(const hg_card_buffer *buffer, size_t bytes, hg_error *err) {
    if (xrtBOSync(buffer->handle, XCL_BO_SYNC_BO_FROM_DEVICE, bytes, 0) == 0) return HG_OK;
    return hg_fail(err, HG_DEVICE, "copying %zu bytes from the card failed", bytes);
}

hg_status hg_card_check(const hg_card *card, hg_error *err) {
    return card->has_failed ? hg_fail(err, HG_DEVICE, "%s", card->failure.text) : HG_OK;
}

static hg_status give_up(hg_card *card, const hg_error *cause) {
    card->failure = *cause;
    card->has_failed = true;
    return HG_DEVICE;
}

hg_status hg_card_start(hg_card *card, const hg_card_run *run, hg_error *err) {
    HG_TRY(hg_card_check(card, err));
    const hg_core_layout layout = hg_core_layout_of(card->build, run->mode, run->rows, run->columns, run->depth);
    const uint64_t passes = (uint64_t)HG_CORE_STRIP * HG_CORE_STRIP / card->build.size / card->build.size + 1;
    card->expected_cycles = layout.column_strips * layout.depth_strips * passes * (run->rows + HG_CORE_STRIP);
    if (xrtRunSetArg(card->run, HG_CORE_ARG_ACTIVATIONS, run->activations->handle) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_WEIGHTS, run->weights->handle) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_RESULTS, run->results->handle) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_LOW_LEVELS, run->levels[0]) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_HIGH_LEVELS, run->levels[1]) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_ROWS, (uint32_t)run->rows) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_COLUMNS, (uint32_t)run->columns) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_DEPTH, (uint32_t)run->depth) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_MODE, (uint32_t)run->mode) == 0 &&
        xrtRunSetArg(card->run, HG_CORE_ARG_BLOCK, (uint32_t)run->block) == 0 && xrtRunStart(card->run) == 0)
        return HG_OK;
    hg_error_set(err, "XRT cannot start the kernel");
    return give_up(card, err);
}

static hg_status await_run(hg_card *card, uint64_t *cycles, hg_error *err) {
    const int64_t limit_ms =
        card->patience_ms + (int64_t)((double)card->expected_cycles * card->slowest_cycle_ns / 1e6);
    enum ert_cmd_state state = ERT_CMD_STATE_TIMEOUT;
    for (int64_t waited_ms = 0; state == ERT_CMD_STATE_TIMEOUT && waited_ms < limit_ms; waited_ms += WAIT_MS) {
        if (card->deadline_ns && *card->deadline_ns && hg_now_ns() > *card->deadline_ns)
            return hg_fail(err, HG_DEVICE, "the server is stopping, and cannot wait for the simulator");
        state = xrtRunWaitFor(card->run, WAIT_MS);
    }
    if (state == ERT_CMD_STATE_TIMEOUT)
        return hg_fail(err, HG_DEVICE, "the kernel hangs: a run has not ended in %.1f s", (double)limit_ms / 1000);
    if (state != ERT_CMD_STATE_COMPLETED) return hg_fail(err, HG_DEVICE, "a run ended in XRT's state %d", state);
    uint32_t status, low, high;
    HG_TRY(read_register(card, HG_CORE_REG_STATUS, &status, err));
    if (status & HG_CORE_BAD_ARGUMENTS) return hg_fail(err, HG_DEVICE, "the kernel refused a run's arguments");
    if (status) return hg_fail(err, HG_DEVICE, "the kernel met an error in the card's memory (status %#x)", status);
    HG_TRY(read_register(card, HG_CORE_REG_CYCLES, &low, err));
    HG_TRY(read_register(card, HG_CORE_REG_CYCLES + 4, &high, err));
    *cycles = (uint64_t)high << 32 | low;
    return HG_OK;
}

hg_status hg_card_finish(hg_card *card, uint64_t *busy_ns, hg_error *err) {
    uint64_t cycles;
    if (await_run(card, &cycles, err) != HG_OK) return give_up(card, err);
    *busy_ns += cycles * 1000 / card->clock_mhz;
    return HG_OK;
}
