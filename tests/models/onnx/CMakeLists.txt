hg_test(onnx_reader SOURCES reader_test.c LINKS hg_test_support)
hg_test(onnx_files SOURCES files_test.c LINKS hg_test_support)
