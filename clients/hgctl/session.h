/* What hgctl's commands share: their options, the client, and the way that they fail and print. */
#pragma once

#include <jansson.h>

#include "base/wire/text.h"
#include "clients/library/helmgemm.h"

typedef enum {
    HGCTL_DONE,
    HGCTL_FAILED,
    HGCTL_USAGE,
    HGCTL_UNREACHABLE,
    HGCTL_DENIED,
    HGCTL_BUSY,
} hgctl_exit;

typedef struct {
    const char *name;
    const char *value; /* "" for a flag that takes none */
} hgctl_flag;

typedef struct {
    char **operands;
    size_t operand_count;
    hgctl_flag *flags; /* in the order given */
    size_t flag_count;
    bool wants_json;
    helmgemm_client *client;
    hg_arena arena;
    hg_error error;
    hgctl_exit exit; /* of the first failure, whose message has been printed */
} hgctl_session;

/* Each returns false once it has failed. */
typedef bool hgctl_command(hgctl_session *session);
hgctl_command hgctl_infer, hgctl_chat, hgctl_transcribe, hgctl_embed, hgctl_models, hgctl_energy;

/* The last value given, or NULL. */
const char *hgctl_flag_value(const hgctl_session *session, const char *name);
/* Leaves `*out` as it is if the flag is absent. */
bool hgctl_flag_integer(hgctl_session *session, const char *name, int64_t least, int64_t most, int64_t *out);
bool hgctl_flag_number(hgctl_session *session, const char *name, double least, double most, double *out);

/* Prints the message. Always false. */
bool hgctl_fail(hgctl_session *session, hgctl_exit exit, const char *format, ...) HG_PRINTF(3, 4);
/* Fails with the session's `error` unless the status is HG_OK. */
bool hgctl_check(hgctl_session *session, hg_status status);
static inline hg_text hgctl_text(hgctl_session *session) { return (hg_text){&session->arena, .err = &session->error}; }
/* Adds a whole file, or for "-" standard input. */
bool hgctl_read_file(hgctl_session *session, const char *path, hg_text *out);
/* Text without its byte order mark, and without the line ends at its end. */
const char *hgctl_trim(const char *text, size_t *bytes);

bool hgctl_run(hgctl_session *session, helmgemm_call *call);
/* Runs the call, and gives its body as a document, for json_decref, or NULL. */
json_t *hgctl_run_for_json(hgctl_session *session, helmgemm_call *call);
/* "" for a member that is absent, or no string. */
const char *hgctl_string(const json_t *object, const char *key);

/* To standard output; on a terminal, with control characters escaped, but for new lines and tabs. */
void hgctl_print(const char *text);
/* Prints the text of a JSON object as a line, with the call's row as one more member, "helmgemm". */
bool hgctl_print_json(hgctl_session *session, const helmgemm_call *call, const char *object, size_t bytes);
/* The call's row as a line on standard error, if a person is reading or asked. */
void hgctl_print_cost(const hgctl_session *session, const helmgemm_call *call);
