/* Puts a file's bytes in the program, from `symbol` up to `symbol_end`. The build must know that the source needs it.
 */
#pragma once

#define HG_EMBED(symbol, path)                                                                                         \
    __asm__(".pushsection .rodata\n" #symbol ": .incbin \"" path "\"\n" #symbol "_end:\n.popsection");                 \
    extern const char(symbol)[] __attribute__((visibility("hidden"))),                                                 \
        symbol##_end[] __attribute__((visibility("hidden")))
