hg_test(jinja SOURCES jinja_test.c LINKS hg_jinja)
