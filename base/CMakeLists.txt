hg_library(hg_base LINKS Threads::Threads m)
add_subdirectory(wire)
