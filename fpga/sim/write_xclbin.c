/* Writes the simulated card's xclbin: all that XRT reads of the kernel, and no bitstream. */
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <xclbin.h>

#include "fpga/core.h"
#include "fpga/sim/card.h"

#define INSTANCE HG_CORE_KERNEL "_1"

enum { SECTIONS = 5, BUFFERS = HG_CORE_ARG_RESULTS + 1, KERNEL_ADDRESS = 0x1800000 };

typedef struct {
    struct axlf top;
    struct axlf_section_header other_sections[SECTIONS - 1];
    struct mem_topology banks;
    struct ip_layout units;
    struct {
        int32_t count;
        struct connection each[BUFFERS];
    } links;
    _Alignas(8) struct clock_freq_topology clocks;
    _Alignas(8) char xml[4096];
} image;

static void describe_kernel(FILE *xml) {
    fprintf(xml,
            "<project name=\"helmgemm\"><platform><device><core>\n"
            "<kernel name=\"" HG_CORE_KERNEL "\" language=\"ip_c\" hwControlProtocol=\"ap_ctrl_hs\">\n"
            "<port name=\"s_axi_control\" mode=\"slave\" range=\"%#x\" dataWidth=\"32\" portType=\"addressable\"/>\n"
            "<port name=\"" HG_CORE_PORT "\" mode=\"master\" range=\"0xffffffff\" dataWidth=\"%d\""
            " portType=\"addressable\"/>\n",
            HG_CORE_REGISTER_BYTES, 8 * HG_CORE_BEAT_BYTES);
    for (int i = 0; i < HG_CORE_ARG_COUNT; i++) {
        const bool is_buffer = hg_core_argument_is_buffer(i);
        const uint32_t bytes = hg_core_argument_bytes(i);
        fprintf(xml,
                "<arg name=\"argument_%d\" id=\"%d\" addressQualifier=\"%d\" port=\"%s\" offset=\"%#x\" size=\"%#x\""
                " hostOffset=\"0x0\" hostSize=\"%#x\" type=\"%s\"/>\n",
                i, i, is_buffer, is_buffer ? HG_CORE_PORT : "s_axi_control", hg_core_argument_offset(i), bytes, bytes,
                is_buffer    ? "void*"
                : bytes == 8 ? "ulong"
                             : "uint");
    }
    fprintf(xml,
            "<instance name=\"" INSTANCE
            "\"><addrRemap base=\"%#x\" range=\"%#x\" port=\"s_axi_control\"/></instance>\n"
            "</kernel></core></device></platform></project>\n",
            KERNEL_ADDRESS, HG_CORE_REGISTER_BYTES);
}

static void list_sections(image *file) {
    const struct axlf_section_header sections[SECTIONS] = {
        {MEM_TOPOLOGY, "", offsetof(image, banks), sizeof file->banks},
        {IP_LAYOUT, "", offsetof(image, units), sizeof file->units},
        {CONNECTIVITY, "", offsetof(image, links), sizeof file->links},
        {CLOCK_FREQ_TOPOLOGY, "", offsetof(image, clocks), sizeof file->clocks},
        {EMBEDDED_METADATA, "", offsetof(image, xml), strlen(file->xml)},
    };
    memcpy((char *)file + offsetof(struct axlf, m_sections), sections, sizeof sections);
    file->top.m_header.m_length = offsetof(image, xml) + strlen(file->xml);
}

int main(int count, char **words) {
    static image file = {
        .top = {.m_magic = "xclbin2",
                .m_signature_length = -1,
                .m_header = {.m_versionMajor = 2,
                             .m_platformVBNV = "helmgemm_simulated",
                             .uuid = "helmgemm-sim-01",
                             .m_numSections = SECTIONS}},
        .banks = {1, {{.m_type = MEM_DDR4, .m_used = 1, .m_size = HG_SIM_MEMORY_MIB << 10, .m_tag = "DDR[0]"}}},
        .units = {1,
                  {{.m_type = IP_KERNEL,
                    .properties = AP_CTRL_HS << IP_CONTROL_SHIFT | IP_INT_ENABLE_MASK,
                    .m_base_address = KERNEL_ADDRESS,
                    .m_name = HG_CORE_KERNEL ":" INSTANCE}}},
        .links.count = BUFFERS,
        .clocks = {1, {{.m_freq_Mhz = HG_SIM_CLOCK_MHZ, .m_type = CT_DATA, .m_name = "DATA_CLK"}}},
    };
    if (count != 2) return fputs("usage: write_xclbin FILE\n", stderr), 2;
    for (int i = 0; i < BUFFERS; i++) file.links.each[i].arg_index = i;
    FILE *xml = fmemopen(file.xml, sizeof file.xml, "w");
    if (!xml) return perror("write_xclbin"), 1;
    describe_kernel(xml);
    fclose(xml);
    list_sections(&file);
    FILE *out = fopen(words[1], "wbe");
    if (!out) return perror(words[1]), 1;
    const bool is_written = fwrite(&file, file.top.m_header.m_length, 1, out) == 1;
    return fclose(out) == 0 && is_written ? 0 : (perror(words[1]), 1);
}
