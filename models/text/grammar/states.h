/* A grammar as a deterministic automaton that is built as far as it is used.
 *
 * A frame is a rule to match and the frame to go on with after it, so a chain of frames is a stack. A state lists the
 * frames that wait for a symbol, at most one to a rule: where several stacks wait at one rule, they hang from a fork.
 * So an ambiguous grammar costs polynomial time, not exponential. Equal frames are one frame, and so are states. */
#pragma once

#include "models/text/grammar/rules.h"

typedef struct hg_state {
    struct hg_state *after[HG_FIRST_TOKEN_SYMBOL]; /* by byte; NULL until it is asked for */
    hg_words frames;
    bool is_complete;
    uint32_t free_characters; /* any run of so many plain characters may come next */
    uint64_t *mask;           /* the matcher's */
} hg_state;

/* It must not be moved. After a failure it can only be finished. */
typedef struct {
    const hg_grammar *grammar;
    hg_arena arena;
    hg_error err;
    hg_status status;
    hg_interner frames, keys;
    hg_text states; /* of hg_state *, by the number of their key */
    hg_text pending, waiting, key;
    uint32_t round; /* a frame's value is the last round that met it */
    size_t work;    /* the caller zeroes it for each token */
    hg_state dead;
} hg_states;

void hg_states_init(hg_states *states, const hg_grammar *grammar, hg_memory_budget *budget);
/* These give `&states->dead` where no text fits, and after a failure. */
hg_state *hg_states_start(hg_states *states);
hg_state *hg_states_step(hg_states *states, hg_state *from, uint32_t symbol);
/* The same state in another automaton of the same grammar. */
hg_state *hg_states_copy(hg_states *to, hg_states *from, const hg_state *state);

const hg_rule_node *hg_frame_node(const hg_states *states, uint32_t number);
