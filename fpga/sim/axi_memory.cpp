#include "fpga/sim/axi_memory.h"

#include <cstring>

namespace hg {

enum { OKAY = 0, DECERR = 3, INCR = 1, PAGE_BYTES = 4096, MOST_BURSTS = 16, MOST_EARLY_BEATS = 8 };

uint8_t *axi_memory::find(uint64_t address) const {
    auto after = ranges.upper_bound(address);
    if (after == ranges.begin()) return nullptr;
    const auto &[first, found] = *--after;
    const uint64_t offset = address - first;
    return offset < found.bytes && found.bytes - offset >= HG_CORE_BEAT_BYTES ? found.data + offset : nullptr;
}

void axi_memory::take_address(const axi_address &now, axi_address &waiting, bool ready, std::deque<burst> &to) {
    check(!waiting.valid || (now.valid && now.address == waiting.address && now.length == waiting.length),
          "an address changed before it was taken");
    waiting = now;
    waiting.valid = now.valid && !ready;
    if (!now.valid || !ready) return;
    check(now.burst == INCR && 1u << now.size == HG_CORE_BEAT_BYTES, "a burst is not INCR of the full width");
    check(now.address % HG_CORE_BEAT_BYTES == 0, "a burst is not aligned");
    check(now.address % PAGE_BYTES + (now.length + 1) * HG_CORE_BEAT_BYTES <= PAGE_BYTES, "a burst crosses 4 KiB");
    to.push_back({now.address, counts.cycles + latency_cycles, now.length + 1, OKAY});
}

void axi_memory::serve_reads(bool rready) {
    if (out.rvalid && !rready) return;
    out.rvalid = !reads.empty() && reads.front().due_cycle <= counts.cycles && chance.lets_pass();
    if (!out.rvalid) return;
    burst &read = reads.front();
    const uint8_t *from = find(read.address);
    if (from) memcpy(out.rdata.data(), from, HG_CORE_BEAT_BYTES);
    out.rresp = from ? OKAY : DECERR;
    out.rlast = --read.beats == 0;
    read.address += HG_CORE_BEAT_BYTES, counts.read_bytes += HG_CORE_BEAT_BYTES;
    if (out.rlast) reads.pop_front();
}

void axi_memory::serve_writes(const axi_master_signals &master) {
    const axi_write &w = master.w;
    check(!refused.w.valid || (w.valid && w.last == refused.w.last && w.data == refused.w.data),
          "write data changed before it was taken");
    refused.w = w;
    refused.w.valid = w.valid && !out.wready;
    if (w.valid && out.wready) beats.push_back(w);

    if (!writes.empty() && !beats.empty()) {
        burst &write = writes.front();
        const axi_write &beat = beats.front();
        uint8_t *to = find(write.address);
        for (int i = 0; to && i < HG_CORE_BEAT_BYTES; i++) {
            if (beat.strobes >> i & 1) to[i] = beat.data[i];
        }
        if (!to) write.response = DECERR;
        write.address += HG_CORE_BEAT_BYTES, counts.written_bytes += HG_CORE_BEAT_BYTES;
        write.due_cycle = counts.cycles + latency_cycles;
        check(beat.last == (--write.beats == 0), "WLAST is not on a burst's last beat alone");
        if (write.beats == 0) responses.push_back(write), writes.pop_front();
        beats.pop_front();
    }

    if (out.bvalid && !master.bready) return;
    if (out.bvalid) responses.pop_front();
    out.bvalid = !responses.empty() && responses.front().due_cycle <= counts.cycles && chance.lets_pass();
    if (out.bvalid) out.bresp = responses.front().response;
}

void axi_memory::clock(const axi_master_signals &master) {
    counts.cycles++;
    take_address(master.ar, refused.ar, out.arready, reads);
    take_address(master.aw, refused.aw, out.awready, writes);
    serve_reads(master.rready);
    serve_writes(master);
    out.arready = reads.size() < MOST_BURSTS && chance.lets_pass();
    out.awready = writes.size() + responses.size() < MOST_BURSTS && chance.lets_pass();
    out.wready = beats.size() < MOST_EARLY_BEATS && chance.lets_pass();
}

} // namespace hg
