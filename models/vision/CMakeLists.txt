hg_library(hg_vision LINKS hg_media hg_models hg_wire)
