hg_test(cpu_meter SOURCES meter_test.c LINKS hg_cpu)
