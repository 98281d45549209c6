hg_library(hg_base FOLDERS wire LINKS Threads::Threads m)
