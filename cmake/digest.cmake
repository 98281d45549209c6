# A script: writes the C file -DOUTPUT, which defines a digest of the files that -DLIST names. Those are relative to
# the working folder, so that the digest does not depend on where the sources lie.
cmake_minimum_required(VERSION 3.20)
file(STRINGS ${LIST} files)
foreach(file ${files})
    file(SHA256 ${file} hash)
    string(APPEND hashes "${hash} ${file}\n")
endforeach()
string(SHA256 digest "${hashes}")
string(SUBSTRING ${digest} 0 16 digest)
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[#include "base/module.h"
const char hg_source_digest[] = "${digest}";
]])
