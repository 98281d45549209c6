#include "fpga/sim/core_model.h"

#include <cstring>
#include <new>

#include "Vcore.h"
#include "fpga/sim/axi_memory.h"

namespace {

enum { RESET_CYCLES = 4, MOST_CONTROL_CYCLES = 100000 };

/* Registers and memories power up with random bits, so that nothing can lean on a missing reset. */
struct simulation : VerilatedContext {
    explicit simulation(uint64_t seed) {
        threads(1);
        randReset(2);
        randSeed((int)(seed % INT32_MAX) + 1);
    }
};

} // namespace

struct hg_core_model {
    explicit hg_core_model(hg_core_timing timing) : context(timing.seed), core(&context), memory(timing), host(timing) {
        core.s_axi_control_awvalid = core.s_axi_control_wvalid = core.s_axi_control_arvalid = 0;
        core.s_axi_control_bready = core.s_axi_control_rready = 0;
        core.ap_rst_n = 0;
        for (int i = 0; i < RESET_CYCLES; i++) drive(), edge();
        core.ap_rst_n = 1;
        drive(), edge(); /* the core registers its reset */
    }

    void drive() {
        const hg::axi_slave_signals &s = memory.out;
        core.m_axi_gmem_arready = s.arready, core.m_axi_gmem_awready = s.awready, core.m_axi_gmem_wready = s.wready;
        core.m_axi_gmem_rvalid = s.rvalid, core.m_axi_gmem_rlast = s.rlast, core.m_axi_gmem_rresp = s.rresp;
        core.m_axi_gmem_bvalid = s.bvalid, core.m_axi_gmem_bresp = s.bresp;
        memcpy(core.m_axi_gmem_rdata.data(), s.rdata.data(), s.rdata.size());
        core.ap_clk = 0;
        core.eval();
    }

    void edge() {
        core.ap_clk = 1;
        core.eval();
    }

    void cycle() {
        drive();
        hg::axi_master_signals m = {
            {core.m_axi_gmem_arvalid != 0, core.m_axi_gmem_araddr, core.m_axi_gmem_arlen, core.m_axi_gmem_arsize,
             core.m_axi_gmem_arburst},
            {core.m_axi_gmem_awvalid != 0, core.m_axi_gmem_awaddr, core.m_axi_gmem_awlen, core.m_axi_gmem_awsize,
             core.m_axi_gmem_awburst},
            {core.m_axi_gmem_wvalid != 0, core.m_axi_gmem_wlast != 0, core.m_axi_gmem_wstrb, {}},
            core.m_axi_gmem_rready != 0,
            core.m_axi_gmem_bready != 0,
        };
        memcpy(m.w.data.data(), core.m_axi_gmem_wdata.data(), m.w.data.size());
        const bool was_interrupting = is_interrupting();
        edge();
        memory.clock(m);
        memory.check(was_interrupting || !is_interrupting() || memory.is_idle(), "done came before the last response");
    }

    bool is_interrupting() const { return core.__SYM__interrupt; }

    /* One cycle of a channel that the host drives. It goes on offering until the core is ready. */
    struct request {
        CData &valid;
        const CData &ready;
        bool is_sent = false;

        void offer(hg::stalls &chance) {
            valid = !is_sent && (valid || chance.lets_pass());
            is_sent |= valid && ready;
        }
    };

    /* Sends the requests, and returns the read data as it was when the response was taken. */
    template <size_t count>
    uint32_t transact(request (&&requests)[count], const CData &valid, CData &ready, const CData &response) {
        bool was_valid = false;
        uint32_t data = 0;
        for (int i = 0; i < MOST_CONTROL_CYCLES; i++) {
            for (request &each : requests) {
                memory.check(!valid || each.is_sent, "a control response came before its request");
                each.offer(host);
            }
            memory.check(!was_valid || (valid && data == core.s_axi_control_rdata), "a control response changed");
            memory.check(!valid || response == 0, "a control response is not OKAY");
            was_valid = valid, data = core.s_axi_control_rdata, ready = host.lets_pass();
            cycle();
            if (was_valid && ready) return data;
        }
        memory.check(false, "the control port does not answer");
        return UINT32_MAX;
    }

    simulation context;
    Vcore core;
    hg::axi_memory memory;
    hg::stalls host;
};

hg_core_model *hg_core_model_create(hg_core_timing timing) try {
    return new hg_core_model(timing);
} catch (const std::bad_alloc &) {
    return nullptr;
}

void hg_core_model_destroy(hg_core_model *model) {
    /* Verilator's destructors look for the context of the calling thread. */
    if (model) Verilated::threadContextp(&model->context);
    delete model;
}

bool hg_core_model_map(hg_core_model *model, uint64_t address, void *data, uint64_t bytes) try {
    model->memory.map(address, data, bytes);
    return true;
} catch (const std::bad_alloc &) {
    return false;
}

void hg_core_model_unmap(hg_core_model *model, uint64_t address) { model->memory.unmap(address); }

uint32_t hg_core_model_read(hg_core_model *model, uint32_t offset) {
    Vcore &c = model->core;
    c.s_axi_control_araddr = offset % HG_CORE_REGISTER_BYTES;
    return model->transact({{c.s_axi_control_arvalid, c.s_axi_control_arready}}, c.s_axi_control_rvalid,
                           c.s_axi_control_rready, c.s_axi_control_rresp);
}

void hg_core_model_write(hg_core_model *model, uint32_t offset, uint32_t value) {
    Vcore &c = model->core;
    c.s_axi_control_awaddr = offset % HG_CORE_REGISTER_BYTES;
    c.s_axi_control_wdata = value, c.s_axi_control_wstrb = 0xf;
    model->transact(
        {{c.s_axi_control_awvalid, c.s_axi_control_awready}, {c.s_axi_control_wvalid, c.s_axi_control_wready}},
        c.s_axi_control_bvalid, c.s_axi_control_bready, c.s_axi_control_bresp);
}

bool hg_core_model_run(hg_core_model *model, uint64_t cycles) {
    for (; cycles > 0 && !model->is_interrupting(); cycles--) model->cycle();
    return model->is_interrupting();
}

hg_core_counts hg_core_model_counts(const hg_core_model *model) { return model->memory.counts; }

const char *hg_core_model_violation(const hg_core_model *model) { return model->memory.violation; }
