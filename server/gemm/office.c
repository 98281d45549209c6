#include "server/gemm/office.h"

#include "base/clock.h"
#include "server/metrics/exposition.h"

enum { RESIDENT_SHARE = 8 };

static const uint64_t longest_idle_ns = UINT64_C(600) * 1000000000;

hg_status hg_gemm_office_init(hg_gemm_office *office, const hg_service_options *options, const hg_device_list *devices,
                              const hg_memory_budget *budget, hg_error *err) {
    *office = (hg_gemm_office){
        .chooser = {devices, options->registry.pins.device, .seeks_latency = options->planning.seeks_latency},
        .usual_resident_bytes =
            options->max_resident_bytes ? options->max_resident_bytes : budget->limit_bytes / RESIDENT_SHARE,
    };
    return hg_residents_create(&office->residents, err);
}

size_t hg_gemm_resident_limit(const hg_gemm_office *office, const hg_caller *caller) {
    const size_t own_bytes = hg_caller_max_resident_bytes(caller);
    return own_bytes ? own_bytes : office->usual_resident_bytes;
}

void hg_gemm_office_tidy(hg_gemm_office *office) {
    const uint64_t now_ns = hg_now_ns();
    if (now_ns > longest_idle_ns) hg_residents_expire(office->residents, now_ns - longest_idle_ns);
}

void hg_gemm_office_expose(hg_gemm_office *office, hg_text *text) {
    const hg_resident_counts residents = hg_residents_count(office->residents);
    const struct {
        const char *name, *type, *help;
        uint64_t value;
    } figures[] = {
        {"helmgemm_gemm_operations_total", "counter", "Of answered GEMM calls, a multiply-add being two.",
         office->operations},
        {"helmgemm_gemm_budget_misses_total", "counter", "Products that the probe had computed again.", office->misses},
        {"helmgemm_gemm_fallbacks_total", "counter", "Products that a device failed, or declined.", office->fallbacks},
        {"helmgemm_gemm_connections", "gauge", "Open on the GEMM socket.", office->connections},
        {"helmgemm_gemm_shared_bytes", "gauge", "Clients' memory that the server has mapped.", office->mapped_bytes},
        {"helmgemm_resident_bytes", "gauge", "Resident operands and their packed forms.", residents.bytes},
        {"helmgemm_resident_hits_total", "counter", "Searches among them that found one.", residents.hits},
        {"helmgemm_resident_misses_total", "counter", "Searches that did not.", residents.misses},
        {"helmgemm_resident_evictions_total", "counter", "Those that a tenant's limit pushed out.",
         residents.evictions},
    };
    for (size_t i = 0; i < HG_COUNT(figures); i++) {
        hg_expose_family(text, figures[i].name, figures[i].type, figures[i].help);
        hg_text_print(text, "%s %.17g\n", figures[i].name, (double)figures[i].value);
    }
}
