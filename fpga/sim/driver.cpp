/* The driver library that XRT's own libxrt_coreutil calls in place of a card's. Four objects from XRT's software
 * emulator turn its calls into these functions. Their headers are not shipped, so this is for XRT 2.13 alone. */
#include <cerrno>
#include <cstring>
#include <list>
#include <optional>
#include <xrt.h>

#include "fpga/sim/board.h"

namespace xrt_core {
class device {
  public:
    void register_axlf(const axlf *xclbin);
};
std::shared_ptr<device> get_userpf_device(void *handle, unsigned index);
namespace query {
enum class key_type;
}
} // namespace xrt_core

namespace xclcpuemhal2 {
class CpuemShim {
  public:
    static CpuemShim *handleCheck(void *handle);
    int deviceQuery(xrt_core::query::key_type key);
};
CpuemShim *CpuemShim::handleCheck(void *handle) { return static_cast<CpuemShim *>(handle); }
/* XRT asks whether the card lacks DMA, and whether it can copy between its banks. */
int CpuemShim::deviceQuery(xrt_core::query::key_type) { return 0; }
} // namespace xclcpuemhal2

namespace {

/* It outlives its board, and is never freed: at exit XRT closes a card first, and then frees what was left on it. */
struct opened_card {
    std::optional<helmgemm::board> board{std::in_place};
    std::shared_ptr<xrt_core::device> device;
};

helmgemm::board &board_of(xclDeviceHandle handle) { return *static_cast<opened_card *>(handle)->board; }

} // namespace

unsigned xclProbe() { return 1; }

xclDeviceHandle xclOpen(unsigned index, const char *, xclVerbosityLevel) {
    if (index > 0) return nullptr;
    static std::mutex mutex;
    static auto *const cards = new std::list<opened_card>;
    const std::lock_guard lock(mutex);
    opened_card &card = cards->emplace_back();
    card.device = xrt_core::get_userpf_device(&card, index);
    return &card;
}

void xclClose(xclDeviceHandle handle) { static_cast<opened_card *>(handle)->board.reset(); }

int xclGetDeviceInfo2(xclDeviceHandle, xclDeviceInfo2 *info) {
    *info = {};
    info->mDataAlignment = 4096;
    info->mDDRBankCount = 1;
    return 0;
}

int xclLoadXclBin(xclDeviceHandle handle, const axlf *xclbin) {
    static_cast<opened_card *>(handle)->device->register_axlf(xclbin);
    return 0;
}

int xclOpenContext(xclDeviceHandle, const xuid_t, unsigned, bool) { return 0; }
int xclCloseContext(xclDeviceHandle, const xuid_t, unsigned) { return 0; }

xclBufferHandle xclAllocUserPtrBO(xclDeviceHandle handle, void *host, size_t size, unsigned flags) {
    return board_of(handle).allocate(host, size, flags);
}

xclBufferHandle xclAllocBO(xclDeviceHandle handle, size_t size, int, unsigned flags) {
    return xclAllocUserPtrBO(handle, nullptr, size, flags);
}

void xclFreeBO(xclDeviceHandle handle, xclBufferHandle buffer) {
    if (static_cast<opened_card *>(handle)->board) board_of(handle).release(buffer);
}

void *xclMapBO(xclDeviceHandle handle, xclBufferHandle buffer, bool) {
    const auto found = board_of(handle).find(buffer);
    return found ? found->host : nullptr;
}

int xclUnmapBO(xclDeviceHandle, xclBufferHandle, void *) { return 0; }

int xclGetBOProperties(xclDeviceHandle handle, xclBufferHandle buffer, xclBOProperties *properties) {
    const auto found = board_of(handle).find(buffer);
    if (!found) return -ENOENT;
    *properties = {buffer, found->flags, found->size, found->address, 0};
    return 0;
}

int xclSyncBO(xclDeviceHandle handle, xclBufferHandle buffer, xclBOSyncDirection direction, size_t size,
              size_t offset) {
    const auto found = board_of(handle).find(buffer);
    if (!found || !found->card || offset > found->size || size > found->size - offset) return -EINVAL;
    char *host = found->host + offset, *card = found->card.get() + offset;
    direction == XCL_BO_SYNC_BO_TO_DEVICE ? std::memcpy(card, host, size) : std::memcpy(host, card, size);
    return 0;
}

int xclExecBuf(xclDeviceHandle handle, xclBufferHandle buffer) {
    auto found = board_of(handle).find(buffer);
    if (!found) return -ENOENT;
    board_of(handle).submit(std::move(found));
    return 0;
}

int xclExecWait(xclDeviceHandle handle, int timeout_ms) { return board_of(handle).wait(timeout_ms); }

extern "C" int xclRegRead(xclDeviceHandle handle, uint32_t, uint32_t offset, uint32_t *value) {
    *value = board_of(handle).read_register(offset);
    return 0;
}
