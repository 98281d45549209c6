hg_library(hg_policy FOLDERS calibrate cost error samples search solve LINKS hg_speech hg_vision)
