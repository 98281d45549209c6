#include "fpga/host/xclbin.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xclbin.h>

#include "fpga/core.h"

enum { USUAL_CLOCK_MHZ = 300, MOST_MEMORY_KIB = INT32_MAX };

/* A section that is a count and then so many entries. */
typedef struct {
    const char *entries;
    int32_t count;
} table;

static const struct axlf_section_header *sections_of(const hg_xclbin *xclbin) {
    return (const void *)((const char *)xclbin->data + offsetof(struct axlf, m_sections));
}

static const struct axlf_section_header *find_section(const hg_xclbin *xclbin, enum axlf_section_kind kind) {
    const struct axlf *top = xclbin->data;
    for (uint32_t i = 0; i < top->m_header.m_numSections; i++)
        if (sections_of(xclbin)[i].m_sectionKind == kind) return &sections_of(xclbin)[i];
    return NULL;
}

static hg_status check_frame(const hg_xclbin *xclbin, hg_error *err) {
    const struct axlf *top = xclbin->data;
    if (xclbin->bytes < sizeof top->m_magic || memcmp(top->m_magic, "xclbin2", sizeof top->m_magic) != 0)
        return hg_fail(err, HG_INVALID, "it is not an xclbin");
    if (xclbin->bytes < sizeof *top) return hg_fail(err, HG_INVALID, "it is cut short, in its header");
    const uint64_t length = top->m_header.m_length;
    if (length > xclbin->bytes)
        return hg_fail(err, HG_INVALID, "it is cut short: it has %zu of its %" PRIu64 " bytes", xclbin->bytes, length);
    if (offsetof(struct axlf, m_sections) + (uint64_t)top->m_header.m_numSections * sizeof *top->m_sections > length)
        return hg_fail(err, HG_INVALID, "it is damaged: it has no room for its list of sections");
    for (uint32_t i = 0; i < top->m_header.m_numSections; i++) {
        const struct axlf_section_header *section = &sections_of(xclbin)[i];
        if (section->m_sectionOffset > length || section->m_sectionSize > length - section->m_sectionOffset)
            return hg_fail(err, HG_INVALID, "it is damaged: section %" PRIu32 " lies outside it", i);
    }
    return HG_OK;
}

/* A table that is absent is empty. */
static hg_status read_table(const hg_xclbin *xclbin, enum axlf_section_kind kind, size_t head_bytes, size_t entry_bytes,
                            table *out, hg_error *err) {
    const struct axlf_section_header *section = find_section(xclbin, kind);
    *out = (table){0};
    if (!section) return HG_OK;
    if (section->m_sectionOffset % 8 == 0 && section->m_sectionSize >= head_bytes) {
        const char *start = (const char *)xclbin->data + section->m_sectionOffset;
        *out = (table){start + head_bytes, head_bytes < sizeof(int32_t) ? *(int16_t *)start : *(int32_t *)start};
        if (out->count >= 0 && (uint64_t)out->count <= (section->m_sectionSize - head_bytes) / entry_bytes)
            return HG_OK;
    }
    return hg_fail(err, HG_INVALID, "it is damaged: the table in its section of kind %d does not fit there", kind);
}

static void copy_printable(char *to, const unsigned char *from, size_t most) {
    size_t at = 0;
    for (; at < most && from[at]; at++) to[at] = isprint(from[at]) ? (char)from[at] : '?';
    to[at] = '\0';
}

static hg_status find_kernel(table units, int32_t *out, hg_error *err) {
    const struct ip_data *each = (const void *)units.entries;
    char other[sizeof each->m_name + 1] = "";
    *out = -1;
    for (int32_t i = 0; i < units.count; i++) {
        if (!memchr(each[i].m_name, '\0', sizeof each->m_name))
            return hg_fail(err, HG_INVALID, "it is damaged: a kernel's name has no end");
        if (each[i].m_type != IP_KERNEL) continue;
        if (strncmp((const char *)each[i].m_name, HG_CORE_KERNEL ":", sizeof HG_CORE_KERNEL) != 0)
            copy_printable(other, each[i].m_name, sizeof each->m_name);
        else if (*out < 0)
            *out = i;
        else
            return hg_fail(err, HG_UNSUPPORTED, "it has several instances of " HG_CORE_KERNEL "; link it with one");
    }
    if (*out >= 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "it has no kernel " HG_CORE_KERNEL "%s%s", *other ? ", but has " : "", other);
}

/* XRT prefers a second pair of these tables, which join banks into groups, if there is one. */
static hg_status read_memory(hg_xclbin *xclbin, enum axlf_section_kind banks_kind, enum axlf_section_kind links_kind,
                             table units, int32_t kernel, hg_error *err) {
    table banks, links;
    if (!find_section(xclbin, banks_kind)) banks_kind = MEM_TOPOLOGY;
    HG_TRY(read_table(xclbin, banks_kind, offsetof(struct mem_topology, m_mem_data), sizeof(struct mem_data), &banks,
                      err));
    HG_TRY(read_table(xclbin, links_kind, offsetof(struct connectivity, m_connection), sizeof(struct connection),
                      &links, err));
    for (int32_t i = 0; i < links.count; i++) {
        const struct connection *link = (const struct connection *)links.entries + i;
        const bool is_ours = link->m_ip_layout_index == kernel;
        if (link->mem_data_index < 0 || link->mem_data_index >= banks.count || link->m_ip_layout_index < 0 ||
            link->m_ip_layout_index >= units.count || link->arg_index < 0 ||
            (is_ours && !hg_core_argument_is_buffer(link->arg_index)))
            return hg_fail(err, HG_INVALID, "it is damaged: connection %" PRId32 " leads nowhere", i);
        const uint64_t kib = ((const struct mem_data *)banks.entries)[link->mem_data_index].m_size;
        if (is_ours && link->arg_index == HG_CORE_ARG_WEIGHTS && kib <= MOST_MEMORY_KIB)
            xclbin->memory_bytes = kib << 10;
    }
    return HG_OK;
}

static hg_status read_clock(hg_xclbin *xclbin, hg_error *err) {
    table clocks;
    HG_TRY(read_table(xclbin, CLOCK_FREQ_TOPOLOGY, offsetof(struct clock_freq_topology, m_clock_freq),
                      sizeof(struct clock_freq), &clocks, err));
    xclbin->clock_mhz = USUAL_CLOCK_MHZ;
    for (int32_t i = 0; i < clocks.count; i++) {
        const struct clock_freq *clock = (const struct clock_freq *)clocks.entries + i;
        if (clock->m_type == CT_DATA && clock->m_freq_Mhz > 0) xclbin->clock_mhz = clock->m_freq_Mhz;
    }
    return HG_OK;
}

hg_status hg_xclbin_check(hg_xclbin *xclbin, hg_error *err) {
    HG_TRY(check_frame(xclbin, err));
    const struct axlf_header *header = &((const struct axlf *)xclbin->data)->m_header;
    memcpy(xclbin->uuid, header->uuid, sizeof xclbin->uuid);
    copy_printable(xclbin->platform, header->m_platformVBNV, sizeof header->m_platformVBNV);
    table units;
    int32_t kernel;
    HG_TRY(read_table(xclbin, IP_LAYOUT, offsetof(struct ip_layout, m_ip_data), sizeof(struct ip_data), &units, err));
    HG_TRY(find_kernel(units, &kernel, err));
    if (!find_section(xclbin, EMBEDDED_METADATA))
        return hg_fail(err, HG_INVALID, "it does not describe its kernel's arguments");
    xclbin->memory_bytes = 0;
    HG_TRY(read_memory(xclbin, MEM_TOPOLOGY, CONNECTIVITY, units, kernel, err));
    HG_TRY(read_memory(xclbin, ASK_GROUP_TOPOLOGY, ASK_GROUP_CONNECTIVITY, units, kernel, err));
    if (xclbin->memory_bytes == 0) return hg_fail(err, HG_INVALID, "it connects its kernel to no memory");
    return read_clock(xclbin, err);
}

static hg_status map_file(hg_xclbin *xclbin, int file, hg_error *err) {
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return hg_fail(err, HG_INVALID, "it is not a file");
    if (status.st_size == 0) return hg_fail(err, HG_INVALID, "it is empty");
    void *data = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) return hg_fail(err, HG_IO, "%s", strerror(errno));
    xclbin->data = data, xclbin->bytes = status.st_size;
    return HG_OK;
}

hg_status hg_xclbin_open(hg_xclbin *xclbin, const char *path, hg_error *err) {
    *xclbin = (hg_xclbin){0};
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return hg_fail(err, HG_NOT_FOUND, "%s: %s", path, strerror(errno));
    hg_status status = map_file(xclbin, file, err);
    close(file);
    if (status == HG_OK) status = hg_xclbin_check(xclbin, err);
    if (status == HG_OK) return HG_OK;
    hg_xclbin_close(xclbin);
    return hg_context(err, status, "%s", path);
}

void hg_xclbin_close(hg_xclbin *xclbin) {
    if (xclbin->data) munmap((void *)xclbin->data, xclbin->bytes);
    xclbin->data = NULL;
}
