/* Times the counting of a request and the printing of a scrape, with few tenants and with more than fit. */
#include <stdio.h>

#include "base/clock.h"
#include "server/metrics/metrics.h"

enum { MOST_TENANTS = 1000, REQUESTS = 500000, SCRAPES = 200 };

static const char *const models[] = {"SmolLM2-135M-Instruct", "whisper-tiny", "all-MiniLM-L6-v2", "resnet-50"};

static double time_requests(hg_metrics *metrics, size_t tenant_count) {
    static char tenants[MOST_TENANTS][32];
    for (size_t i = 0; i < tenant_count; i++) snprintf(tenants[i], sizeof tenants[i], "customer-%zu", i);
    hg_ledger_row row = {.route = "/v1/chat/completions", .status = 200, .batch_size = 1, .queue_us = 800};
    row.tokens_in = row.tokens_cached = row.tokens_out = 20;
    uint64_t start_ns = hg_now_ns();
    for (size_t i = 0; i < REQUESTS; i++) {
        row.model = models[i % HG_COUNT(models)];
        row.tenant = tenants[i / HG_COUNT(models) % hg_max(tenant_count, 1)];
        hg_metrics_count_request(metrics, &row, 700000, 40000);
    }
    return (double)(hg_now_ns() - start_ns) / REQUESTS;
}

static double time_scrapes(hg_metrics *metrics, size_t *bytes) {
    uint64_t start_ns = hg_now_ns();
    for (int i = 0; i < SCRAPES; i++) {
        hg_arena arena = {0};
        hg_error err;
        hg_text text = {.arena = &arena, .err = &err};
        hg_metrics_print(metrics, &text);
        *bytes = text.bytes;
        hg_arena_fini(&arena);
    }
    return (double)(hg_now_ns() - start_ns) / SCRAPES;
}

int main(void) {
    for (size_t tenant_count = 10; tenant_count <= MOST_TENANTS; tenant_count *= 10) {
        hg_metrics *metrics;
        hg_error err;
        if (hg_metrics_create(&metrics, &err) != HG_OK) return 1;
        for (size_t i = 0; i < HG_COUNT(models); i++) hg_metrics_add_model(metrics, models[i]);
        size_t bytes;
        double request_ns = time_requests(metrics, tenant_count), scrape_ns = time_scrapes(metrics, &bytes);
        printf("%4zu tenants: %3.0f ns a request, %3.0f us a scrape of %zu kB\n", tenant_count, request_ns,
               scrape_ns / 1e3, bytes / 1000);
        hg_metrics_destroy(metrics);
    }
    return 0;
}
