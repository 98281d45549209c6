/* What surrounds the choices of a completion or a chat completion, whole or in chunks. */
#pragma once

#include "server/api/openai/generation.h"

/* Prints the members that follow a choice's "index". */
typedef void hg_choice_printer(hg_text *text, const hg_choice *choice);

typedef struct {
    const char *id_prefix, *object, *chunk_object;
    hg_choice_printer *print_whole, *print_finish_chunk;
} hg_envelope;

/* A chunk of one choice, in the generation's `events`: the members that follow its "index" go between these two. */
hg_text *hg_envelope_open_chunk(const hg_envelope *envelope, const hg_choice *choice);
void hg_envelope_close_chunk(const hg_choice *choice);
/* The chunk with a choice's finish reason, unless it must wait to be the stream's last event, which has the energy. */
void hg_envelope_finish_choice(const hg_envelope *envelope, const hg_choice *choice);

/* For a route's `write` and `write_failure`. */
void hg_envelope_write(const hg_envelope *envelope, const hg_generation *generation, size_t reasoning_tokens,
                       hg_text *reply);
void hg_envelope_write_failure(hg_openai_call *call, hg_text *events);
