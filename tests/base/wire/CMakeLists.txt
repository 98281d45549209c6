hg_test(wire_decimal SOURCES decimal_test.c LINKS hg_wire)
hg_test(wire_infer SOURCES infer_test.c LINKS hg_wire hg_test_support)
