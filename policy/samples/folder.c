/* From a folder to samples. One file is in memory at a time, and one that is of no use is named and passed over. */
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/wire/npy.h"
#include "models/media/media.h"
#include "models/onnx/reader.h"
#include "models/speech/trial.h"
#include "policy/samples/parts.h"

enum { MOST_DEPTH = 4, MOST_LISTED = 100000, MOST_TRIED = 8 * HG_MAX_SAMPLES, MOST_AUDIO_SECONDS = 24 * 3600 };
static const size_t most_file_bytes = (size_t)HG_MAX_SAMPLE_MIB << 20;

/* A file; or for a model with several inputs, a folder with a file for each. */
typedef struct {
    const char *path, *name;
    bool is_folder;
    uint64_t bytes, lot;
} entry;

typedef struct {
    const hg_subject *subject;
    hg_skip_listener *on_skip;
    void *context;
    hg_arena arena;
    hg_text entries;
    size_t count, input_count;
} reader;

static bool ends_with(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

static bool is_tensor_file(const char *path) { return ends_with(path, ".npy") || ends_with(path, ".pb"); }

static hg_status open_file(const char *path, hg_byte_source *out, hg_error *err) {
    *out = (hg_byte_source){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
    if (out->descriptor < 0) return hg_fail(err, HG_IO, "%s", strerror(errno));
    struct stat facts;
    if (fstat(out->descriptor, &facts) == 0 && S_ISREG(facts.st_mode)) out->bytes = facts.st_size;
    if (out->bytes) return HG_OK;
    close(out->descriptor);
    return hg_fail(err, HG_INVALID, "it is empty, or not a regular file");
}

static hg_status read_tensor(const char *path, hg_arena *arena, hg_tensor *out, hg_error *err) {
    if (ends_with(path, ".pb")) return hg_onnx_read_tensor(path, arena, out, err);
    hg_byte_source file;
    HG_TRY(open_file(path, &file, err));
    const hg_status status = hg_npy_read(file, most_file_bytes, arena, out, err);
    close(file.descriptor);
    return status;
}

static hg_status read_input(const char *folder, const char *name, size_t index, hg_arena *arena, hg_tensor *out,
                            hg_error *err) {
    char numbered[32], path[PATH_MAX];
    snprintf(numbered, sizeof numbered, "input_%zu", index);
    for (int form = 0; form < 4; form++) {
        const int length =
            snprintf(path, sizeof path, "%s/%s.%s", folder, form & 2 ? numbered : name, form & 1 ? "pb" : "npy");
        if (length >= (int)sizeof path || access(path, F_OK) != 0) continue;
        const hg_status status = read_tensor(path, arena, out, err);
        return status == HG_OK ? HG_OK : hg_context(err, status, "%s", path + strlen(folder) + 1);
    }
    return hg_fail(err, HG_INVALID, "the model has several inputs, and this folder has no %s.npy or %s.pb", name,
                   numbered);
}

static hg_status take_tensors(hg_intake *intake, const entry *found, hg_error *err) {
    size_t count;
    const hg_port *ports = hg_model_inputs(intake->subject->model, &count);
    if (hg_subject_kind_of(intake->subject) != HG_SUBJECT_TENSORS)
        return hg_fail(err, HG_UNSUPPORTED, "this model's samples are %s",
                       intake->subject->text ? "text" : "recordings");
    if (!found->is_folder && count != 1)
        return hg_fail(err, HG_INVALID, "the model has %zu inputs: give a folder with a file for each", count);
    hg_tensor *tensors = hg_arena_array(&intake->scratch, count, sizeof *tensors, err);
    if (!tensors) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++)
        HG_TRY(found->is_folder ? read_input(found->path, ports[i].name, i, &intake->scratch, &tensors[i], err)
                                : read_tensor(found->path, &intake->scratch, &tensors[i], err));
    return hg_intake_tensors(intake, tensors, err);
}

static hg_status take_picture(hg_intake *intake, hg_byte_source file, hg_error *err) {
    const hg_subject *subject = intake->subject;
    size_t input_count;
    hg_model_inputs(subject->model, &input_count);
    if (input_count != 1) return hg_fail(err, HG_UNSUPPORTED, "the model needs other inputs beside a picture");
    if (file.bytes > most_file_bytes) return hg_fail(err, HG_INVALID, "it is over %d MiB", HG_MAX_SAMPLE_MIB);
    hg_tensor input = {
        HG_F32, {4, {1, HG_PICTURE_CHANNELS, subject->pictures->height, subject->pictures->width}}, NULL};
    void *bytes = hg_arena_bytes(&intake->scratch, file.bytes, err);
    input.data = hg_arena_bytes(&intake->scratch, hg_tensor_bytes(&input), err);
    if (!bytes || !input.data) return HG_NO_MEMORY;
    HG_TRY(hg_byte_source_read(file, 0, file.bytes, bytes, err));
    HG_TRY(hg_preprocessor_run(subject->pictures, bytes, file.bytes, subject->memory, input.data, err));
    return hg_intake_tensors(intake, &input, err);
}

static hg_status take_recording(hg_intake *intake, hg_byte_source file, hg_error *err) {
    const hg_subject *subject = intake->subject;
    const hg_audio_request request = {file, hg_speech_sample_rate(subject->speech), MOST_AUDIO_SECONDS,
                                      subject->memory};
    const size_t most = hg_speech_trial_samples(subject->speech);
    float *samples = hg_arena_bytes(&intake->scratch, most * sizeof *samples, err);
    if (!samples) return HG_NO_MEMORY;
    hg_audio *audio;
    HG_TRY(hg_audio_open(&request, &audio, err));
    hg_status status = HG_OK;
    for (size_t window = 0, count = most; status == HG_OK && count == most && window < intake->wanted; window++) {
        hg_sample *sample;
        status = hg_audio_read(audio, samples, most, &count, err);
        if (status == HG_OK) status = hg_sample_from_sound(subject, samples, count, &sample, err);
        if (status == HG_OK) hg_intake_add(intake, sample);
    }
    hg_audio_close(audio);
    return status;
}

static hg_status take_entry(hg_intake *intake, const entry *found, hg_error *err) {
    const hg_subject *subject = intake->subject;
    if (found->is_folder || is_tensor_file(found->path)) return take_tensors(intake, found, err);
    if (ends_with(found->path, ".npz")) return hg_fail(err, HG_UNSUPPORTED, "unzip it, into a folder of its own");
    if (!subject->text && !subject->speech && !subject->pictures)
        return hg_fail(err, HG_UNSUPPORTED,
                       "this model's samples are .npy or .pb files; pictures need a preprocessor_config.json");
    /* Read as text, their brackets, keys and other columns would pass for samples. */
    if (subject->text && (ends_with(found->path, ".json") || ends_with(found->path, ".csv")))
        return hg_fail(err, HG_UNSUPPORTED, "save its texts as .jsonl, or as .txt with one on each line");
    hg_byte_source file;
    HG_TRY(open_file(found->path, &file, err));
    const bool is_json = ends_with(found->path, ".jsonl") || ends_with(found->path, ".ndjson");
    const hg_status status = subject->text     ? hg_intake_text(intake, file, is_json, err)
                             : subject->speech ? take_recording(intake, file, err)
                                               : take_picture(intake, file, err);
    close(file.descriptor);
    return status;
}

static hg_status list_file(reader *self, const FTSENT *file, size_t root_bytes, hg_error *err) {
    const bool is_tensor = is_tensor_file(file->fts_name);
    /* ONNX's test data keeps the answers beside the inputs. */
    if (is_tensor && strncmp(file->fts_name, "output_", strlen("output_")) == 0) return HG_OK;
    entry added = {.is_folder = is_tensor && self->input_count > 1 && file->fts_level > 0,
                   .bytes = file->fts_info == FTS_F ? file->fts_statp->st_size : 0};
    if (added.is_folder && file->fts_parent->fts_number++) return HG_OK;
    const size_t path_bytes = file->fts_pathlen - (added.is_folder ? file->fts_namelen + 1 : 0);
    added.path = hg_arena_text(&self->arena, file->fts_path, path_bytes, err);
    if (!added.path) return HG_NO_MEMORY;
    added.name = path_bytes > root_bytes ? added.path + root_bytes + (added.path[root_bytes] == '/') : added.path;
    hg_fingerprint fingerprint = {0};
    hg_fingerprint_add(&fingerprint, added.name, strlen(added.name));
    memcpy(&added.lot, fingerprint.bytes, sizeof added.lot);
    hg_text_add(&self->entries, &added, sizeof added);
    self->count++;
    return hg_text_status(&self->entries);
}

/* What file managers and archivers leave behind. */
static bool is_litter(const char *name) {
    return *name == '.' || strcmp(name, "__MACOSX") == 0 || strcasecmp(name, "Thumbs.db") == 0 ||
           strcasecmp(name, "desktop.ini") == 0;
}

static hg_status list_files(reader *self, const char *folder, hg_error *err) {
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk) return hg_fail(err, HG_IO, "cannot list %s: %s", folder, strerror(errno));
    hg_status status = HG_OK;
    size_t seen = 0;
    for (FTSENT *each; status == HG_OK && seen++ < MOST_LISTED && (each = fts_read(walk));) {
        const int kind = each->fts_info;
        if (each->fts_level == 0 && (kind == FTS_DNR || kind == FTS_NS || kind == FTS_ERR))
            status = hg_fail(err, HG_IO, "cannot list %s: %s", folder, strerror(each->fts_errno));
        else if (each->fts_level > 0 && (is_litter(each->fts_name) || each->fts_level > MOST_DEPTH))
            fts_set(walk, each, FTS_SKIP);
        else if (kind != FTS_D && kind != FTS_DP && kind != FTS_DC)
            status = list_file(self, each, strlen(folder), err);
    }
    fts_close(walk);
    return status;
}

static int by_lot(const void *a, const void *b) {
    const entry *first = a, *second = b;
    return (first->lot > second->lot) - (first->lot < second->lot);
}

static int smaller_first(const void *a, const void *b) {
    const entry *first = a, *second = b;
    return first->bytes == second->bytes ? by_lot(a, b) : first->bytes < second->bytes ? -1 : 1;
}

/* Each file gives its share of what is still wanted. Where there are few, the small go first, and leave what they lack
 * to the large. */
static hg_status take_entries(reader *self, hg_sample_set *set, hg_error *err) {
    const size_t most =
        hg_subject_kind_of(self->subject) == HG_SUBJECT_DECODER ? HG_MAX_DECODER_SAMPLES : HG_MAX_SAMPLES;
    entry *entries = (entry *)self->entries.data;
    if (self->count) qsort(entries, self->count, sizeof *entries, self->count > most ? by_lot : smaller_first);
    size_t largest_bytes = 0;
    for (size_t i = 0; i < self->count && i < MOST_TRIED && set->count < most; i++) {
        if (set->bytes + largest_bytes > most_file_bytes) break;
        hg_intake intake = {self->subject,
                            set,
                            {.budget = self->arena.budget},
                            .wanted = hg_divide_up(most - set->count, self->count - i),
                            .origin = entries[i].name};
        const size_t bytes_before = set->bytes;
        const hg_status status = take_entry(&intake, &entries[i], err);
        hg_arena_fini(&intake.scratch);
        if (status == HG_NO_MEMORY) return hg_context(err, status, "%s", entries[i].path);
        if (intake.added)
            largest_bytes = hg_max(largest_bytes, (set->bytes - bytes_before) / intake.added);
        else
            self->on_skip(self->context, entries[i].name, status == HG_OK ? "it has nothing new" : err->text);
    }
    return HG_OK;
}

hg_status hg_samples_read(const hg_subject *subject, const char *folder, hg_skip_listener *on_skip, void *context,
                          hg_sample_set *set, hg_error *err) {
    reader self = {subject, on_skip, context, .arena.budget = subject->memory};
    self.entries = (hg_text){.arena = &self.arena, .err = err};
    if (hg_subject_kind_of(subject) == HG_SUBJECT_TENSORS) hg_model_inputs(subject->model, &self.input_count);
    hg_status status = list_files(&self, folder, err);
    if (status == HG_OK) status = take_entries(&self, set, err);
    hg_arena_fini(&self.arena);
    return status;
}

bool hg_samples_find(const char *model_folder, hg_samples_path *out) {
    snprintf(out->text, sizeof out->text, "%s/samples", model_folder);
    struct stat facts;
    return stat(out->text, &facts) == 0 && S_ISDIR(facts.st_mode);
}
