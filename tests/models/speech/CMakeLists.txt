add_library(hg_test_recording STATIC recording.c)
target_link_libraries(hg_test_recording PUBLIC hg_speech hg_test_listener)

hg_test(speech_reading SOURCES reading_test.c LINKS hg_test_recording)
hg_test(speech_ctc SOURCES ctc_test.c LINKS hg_test_recording)
hg_test(transcriber SOURCES transcriber_test.c LINKS hg_test_recording hg_test_failing)
