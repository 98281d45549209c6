/* An inference's inputs, from the words of the command line. */
#pragma once

#include "clients/hgctl/session.h"

/* `word` is [NAME=]VALUE, and `ports` the inputs in the model's metadata. The data lies in the session's arena. */
bool hgctl_add_input(hgctl_session *session, helmgemm_call *call, const json_t *ports, const char *word);
