hg_test(cpu_steps SOURCES steps_test.c attention_test.c LINKS hg_cpu)
