/* The memory on the core's AXI4 master port. It answers in order, late and with stalls, and checks what the master
 * does. */
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>

#include "base/mix.h"
#include "fpga/core.h"
#include "fpga/sim/core_model.h"

namespace hg {

class stalls {
  public:
    explicit stalls(hg_core_timing timing) : state(timing.seed), percent(timing.stall_percent) {}
    bool lets_pass() { return percent <= 0 || hg_mix_bits(state += HG_MIX_STEP) % 100 >= (uint64_t)percent; }

  private:
    uint64_t state;
    int percent;
};

using axi_beat = std::array<uint8_t, HG_CORE_BEAT_BYTES>;

struct axi_address {
    bool valid;
    uint64_t address;
    unsigned length, size, burst;
};

struct axi_write {
    bool valid, last;
    uint64_t strobes;
    axi_beat data;
};

struct axi_master_signals {
    axi_address ar, aw;
    axi_write w;
    bool rready, bready;
};

struct axi_slave_signals {
    bool arready, awready, wready, rvalid, rlast, bvalid;
    unsigned rresp, bresp;
    axi_beat rdata;
};

class axi_memory {
  public:
    explicit axi_memory(hg_core_timing timing) : latency_cycles(timing.latency_cycles), chance(timing) {}

    void map(uint64_t address, void *data, uint64_t bytes) { ranges[address] = {(uint8_t *)data, bytes}; }
    void unmap(uint64_t address) { ranges.erase(address); }

    /* One rising edge, at which the master drove `master` and the memory drove `out`. */
    void clock(const axi_master_signals &master);
    bool is_idle() const { return reads.empty() && writes.empty() && beats.empty() && responses.empty(); }
    void check(bool is_right, const char *rule) {
        if (!is_right && !violation) violation = rule;
    }

    axi_slave_signals out = {};
    hg_core_counts counts = {};
    const char *violation = nullptr;

  private:
    struct range {
        uint8_t *data;
        uint64_t bytes;
    };
    struct burst {
        uint64_t address, due_cycle;
        unsigned beats, response;
    };

    uint8_t *find(uint64_t address) const;
    void take_address(const axi_address &now, axi_address &waiting, bool ready, std::deque<burst> &to);
    void serve_reads(bool rready);
    void serve_writes(const axi_master_signals &master);

    int latency_cycles;
    stalls chance;
    std::map<uint64_t, range> ranges;
    std::deque<burst> reads, writes, responses;
    std::deque<axi_write> beats;     /* which may come before their address */
    axi_master_signals refused = {}; /* what was offered at the last edge, and not taken */
};

} // namespace hg
