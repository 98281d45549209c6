/* The simulated card's xclbin, whole and with each kind of damage. */
#include <xclbin.h>

#include "fpga/host/xclbin.h"
#include "fpga/sim/card.h"
#include "tests/scratch.h"

static int open_xclbin(void **state) {
    static hg_xclbin xclbin;
    *state = &xclbin;
    return hg_xclbin_open(&xclbin, BUILT HG_SIM_XCLBIN, &(hg_error){""}) != HG_OK;
}

static int close_xclbin(void **state) {
    hg_xclbin_close(*state);
    return 0;
}

static struct axlf_section_header *section(const hg_xclbin *xclbin, enum axlf_section_kind kind) {
    struct axlf_section_header *each = (void *)((char *)xclbin->data + offsetof(struct axlf, m_sections));
    while (each->m_sectionKind != kind) each++;
    return each;
}

static void *contents(const hg_xclbin *xclbin, enum axlf_section_kind kind) {
    return (char *)xclbin->data + section(xclbin, kind)->m_sectionOffset;
}

static void expect_refusal(hg_xclbin *xclbin, const char *words) {
    hg_error err;
    expect_error(hg_xclbin_check(xclbin, &err), HG_INVALID, &err, words);
}

static void the_card_is_described_by_the_file(void **state) {
    hg_xclbin *xclbin = *state;
    assert_string_equal(xclbin->platform, "helmgemm_simulated");
    ((struct clock_freq_topology *)contents(xclbin, CLOCK_FREQ_TOPOLOGY))->m_clock_freq->m_freq_Mhz = 212;
    ((struct mem_topology *)contents(xclbin, MEM_TOPOLOGY))->m_mem_data->m_size = 16 << 20;
    hg_error err;
    expect_ok(hg_xclbin_check(xclbin, &err), &err);
    assert_int_equal(xclbin->clock_mhz, 212);
    assert_int_equal(xclbin->memory_bytes, UINT64_C(16) << 30);
}

static void every_cut_is_refused(void **state) {
    const hg_xclbin *whole = *state;
    for (size_t bytes = 1; bytes < whole->bytes; bytes++) {
        void *part = malloc(bytes);
        assert_non_null(part);
        expect_refusal(&(hg_xclbin){.data = memcpy(part, whole->data, bytes), .bytes = bytes},
                       bytes < 8 ? "not an xclbin" : "cut short");
        free(part);
    }
}

/* Each is found before the last one made. */
static void damage_is_named(void **state) {
    hg_xclbin *xclbin = *state;
    struct connectivity *links = contents(xclbin, CONNECTIVITY);
    struct ip_layout *units = contents(xclbin, IP_LAYOUT);
    links->m_count = 1;
    expect_refusal(xclbin, "to no memory");
    links->m_connection->mem_data_index = 1;
    expect_refusal(xclbin, "connection 0 leads nowhere");
    links->m_count = 1000;
    expect_refusal(xclbin, "does not fit");
    section(xclbin, EMBEDDED_METADATA)->m_sectionKind = USER_METADATA;
    expect_refusal(xclbin, "does not describe");
    snprintf((char *)units->m_ip_data->m_name, sizeof units->m_ip_data->m_name, "vadd:vadd_1\033");
    expect_refusal(xclbin, "it has no kernel helmgemm_core, but has vadd:vadd_1?");
    memset(units->m_ip_data->m_name, 'x', sizeof units->m_ip_data->m_name);
    expect_refusal(xclbin, "has no end");
    units->m_count = -1;
    expect_refusal(xclbin, "does not fit");
    section(xclbin, IP_LAYOUT)->m_sectionSize = UINT64_MAX;
    expect_refusal(xclbin, "lies outside");
    ((struct axlf *)xclbin->data)->m_header.m_numSections = UINT32_MAX;
    expect_refusal(xclbin, "list of sections");
}

static void only_a_plain_file_is_read(void **state) {
    hg_xclbin xclbin;
    hg_error err;
    const scratch_path pipe = scratch_join(*state, "pipe");
    expect_error(hg_xclbin_open(&xclbin, pipe.text, &err), HG_NOT_FOUND, &err, "pipe: No such file");
    assert_int_equal(mkfifo(pipe.text, 0600), 0);
    expect_error(hg_xclbin_open(&xclbin, pipe.text, &err), HG_INVALID, &err, "not a file");
    expect_error(hg_xclbin_open(&xclbin, *state, &err), HG_INVALID, &err, "not a file");
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, open_xclbin, close_xclbin)
    const struct CMUnitTest tests[] = {TEST(the_card_is_described_by_the_file), TEST(every_cut_is_refused),
                                       TEST(damage_is_named), scratch_test(only_a_plain_file_is_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
