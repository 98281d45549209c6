#include "server/tenants/lines.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define BOM "\xef\xbb\xbf"

enum { MAX_FILE_MIB = 16 };

typedef struct {
    const char *at, *end;
    int line_number;
    bool is_heading, has_ended;
    hg_ini_visitor *visit;
    void *context;
    hg_status status;
    hg_error *err;
} parse;

static const char *after_line(const char *at, const char *end) {
    while (at < end && *at != '\n' && *at != '\r') at++;
    return at == end ? end : at + 1 + (*at == '\r' && at + 1 < end && at[1] == '\n');
}

/* inih cuts a long heading, and is silent about a section with no settings. So a heading goes to it as the value of a
 * setting with no name. */
static char *give_line(char *line, int room_bytes, void *context) {
    (void)room_bytes; /* enough for the whole file */
    parse *self = context;
    if (self->at == self->end || self->status != HG_OK) return NULL;
    const char *next = after_line(self->at, self->end);
    while (self->at + 1 < next && (*self->at == ' ' || *self->at == '\t')) self->at++;
    self->is_heading = *self->at == '[';
    self->line_number++;
    *line = '=';
    *(char *)mempcpy(line + self->is_heading, self->at, next - self->at) = '\0';
    self->at = next;
    return line;
}

static hg_status visit_line(parse *self, const char *name, const char *value) {
    if (self->has_ended) return hg_fail(self->err, HG_INVALID, "only comments may follow [end]");
    if (!self->is_heading) return self->visit(self->context, &(hg_ini_line){self->line_number, name, value}, self->err);
    const size_t length = strlen(value);
    char heading[512];
    if (value[length - 1] != ']') return hg_fail(self->err, HG_INVALID, "expected the heading to end with ]");
    if (length > sizeof heading) return hg_fail(self->err, HG_INVALID, "the heading is over %zu bytes", sizeof heading);
    snprintf(heading, sizeof heading, "%.*s", (int)length - 2, value + 1);
    self->has_ended = strcmp(heading, "end") == 0;
    return self->has_ended ? HG_OK
                           : self->visit(self->context, &(hg_ini_line){self->line_number, NULL, heading}, self->err);
}

static int take_line(void *context, const char *section, const char *name, const char *value) {
    (void)section;
    parse *self = context;
    self->status = visit_line(self, name, value);
    return self->status == HG_OK;
}

hg_status hg_ini_parse(const char *text, size_t bytes, hg_ini_visitor *visit, void *context, hg_error *err) {
    if (memchr(text, 0, bytes))
        return hg_fail(err, HG_INVALID, "it has NUL bytes, so it is damaged or in UTF-16: expected UTF-8");
    parse self = {text, text + bytes, .visit = visit, .context = context, .err = err};
    if (bytes >= strlen(BOM) && memcmp(text, BOM, strlen(BOM)) == 0) self.at += strlen(BOM);
    /* Debian's build of inih takes its options at run time. */
    ini_use_stack = ini_allow_multiline = false;
    ini_stop_on_first_error = true;
    ini_initial_alloc = ini_max_line = (int)(bytes + sizeof "=\r\n");
    ini_inline_comment_prefixes = ";#";
    const int failed_line = ini_parse_stream(give_line, &self, take_line, &self);
    if (failed_line < 0) return hg_fail(err, HG_NO_MEMORY, "no memory to read it");
    if (failed_line && self.status == HG_OK)
        self.status = hg_fail(err, HG_INVALID, "expected NAME = VALUE, a [heading] or a comment");
    if (self.status != HG_OK) return hg_context(err, self.status, "line %d", self.line_number);
    if (self.has_ended) return HG_OK;
    return hg_fail(err, HG_INVALID, "it %s, so it may be half saved; a whole file ends with the line [end]",
                   self.line_number ? "has no [end]" : "is empty");
}

hg_status hg_ini_load(const char *path, hg_arena *arena, const char **text, size_t *bytes, hg_error *err) {
    struct stat about;
    if (stat(path, &about) != 0) return hg_fail(err, HG_IO, "%s", strerror(errno));
    if (!S_ISREG(about.st_mode)) return hg_fail(err, HG_INVALID, "it is not a regular file");
    if (about.st_size > MAX_FILE_MIB << 20) return hg_fail(err, HG_INVALID, "it is over %d MiB", MAX_FILE_MIB);
    char *room = hg_arena_bytes(arena, about.st_size, err);
    if (!room) return HG_NO_MEMORY;
    FILE *file = fopen(path, "re");
    if (!file) return hg_fail(err, HG_IO, "%s", strerror(errno));
    *text = room;
    *bytes = fread(room, 1, about.st_size, file);
    fclose(file);
    return HG_OK;
}
