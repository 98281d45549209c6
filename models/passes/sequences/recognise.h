/* Finds out whether an ONNX graph is a language model, and how its sequences can run. */
#pragma once

#include "models/run/parts.h"

/* For a prepared graph. Sets the model's traits and token ports, and either builds `recognised` or gives the reason for
 * running through the graph's own inputs. Any other graph is left alone. It fails only for want of memory or a file. */
HG_MUST_CHECK hg_status hg_model_recognise(hg_model *model, hg_error *err);
