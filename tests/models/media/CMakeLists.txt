hg_test(media SOURCES media_test.c LINKS hg_media hg_test_support)
