hg_test(text_sampler SOURCES sampler_test.c LINKS hg_text)
# The toy defines all that the generator calls, so none of the real model is linked in.
hg_test(text_generator SOURCES generator_test.c toy.c LINKS hg_text)
