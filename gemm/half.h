/* The 16-bit formats, which base/wire reads and writes too. */
#pragma once

#include "base/half.h"
