/* The languages that Whisper has tokens for. */
#include <strings.h>

#include "models/speech/parts.h"

const hg_language hg_languages[] = {{"af", "afrikaans", false},   {"am", "amharic", false},
                                    {"ar", "arabic", false},      {"as", "assamese", false},
                                    {"az", "azerbaijani", false}, {"ba", "bashkir", false},
                                    {"be", "belarusian", false},  {"bg", "bulgarian", false},
                                    {"bn", "bengali", false},     {"bo", "tibetan", false},
                                    {"br", "breton", false},      {"bs", "bosnian", false},
                                    {"ca", "catalan", false},     {"cs", "czech", false},
                                    {"cy", "welsh", false},       {"da", "danish", false},
                                    {"de", "german", false},      {"el", "greek", false},
                                    {"en", "english", false},     {"es", "spanish", false},
                                    {"et", "estonian", false},    {"eu", "basque", false},
                                    {"fa", "persian", false},     {"fi", "finnish", false},
                                    {"fo", "faroese", false},     {"fr", "french", false},
                                    {"gl", "galician", false},    {"gu", "gujarati", false},
                                    {"ha", "hausa", false},       {"haw", "hawaiian", false},
                                    {"he", "hebrew", false},      {"hi", "hindi", false},
                                    {"hr", "croatian", false},    {"ht", "haitian creole", false},
                                    {"hu", "hungarian", false},   {"hy", "armenian", false},
                                    {"id", "indonesian", false},  {"is", "icelandic", false},
                                    {"it", "italian", false},     {"ja", "japanese", true},
                                    {"jw", "javanese", false},    {"ka", "georgian", false},
                                    {"kk", "kazakh", false},      {"km", "khmer", false},
                                    {"kn", "kannada", false},     {"ko", "korean", false},
                                    {"la", "latin", false},       {"lb", "luxembourgish", false},
                                    {"ln", "lingala", false},     {"lo", "lao", true},
                                    {"lt", "lithuanian", false},  {"lv", "latvian", false},
                                    {"mg", "malagasy", false},    {"mi", "maori", false},
                                    {"mk", "macedonian", false},  {"ml", "malayalam", false},
                                    {"mn", "mongolian", false},   {"mr", "marathi", false},
                                    {"ms", "malay", false},       {"mt", "maltese", false},
                                    {"my", "myanmar", true},      {"ne", "nepali", false},
                                    {"nl", "dutch", false},       {"nn", "nynorsk", false},
                                    {"no", "norwegian", false},   {"oc", "occitan", false},
                                    {"pa", "punjabi", false},     {"pl", "polish", false},
                                    {"ps", "pashto", false},      {"pt", "portuguese", false},
                                    {"ro", "romanian", false},    {"ru", "russian", false},
                                    {"sa", "sanskrit", false},    {"sd", "sindhi", false},
                                    {"si", "sinhala", false},     {"sk", "slovak", false},
                                    {"sl", "slovenian", false},   {"sn", "shona", false},
                                    {"so", "somali", false},      {"sq", "albanian", false},
                                    {"sr", "serbian", false},     {"su", "sundanese", false},
                                    {"sv", "swedish", false},     {"sw", "swahili", false},
                                    {"ta", "tamil", false},       {"te", "telugu", false},
                                    {"tg", "tajik", false},       {"th", "thai", true},
                                    {"tk", "turkmen", false},     {"tl", "tagalog", false},
                                    {"tr", "turkish", false},     {"tt", "tatar", false},
                                    {"uk", "ukrainian", false},   {"ur", "urdu", false},
                                    {"uz", "uzbek", false},       {"vi", "vietnamese", false},
                                    {"yi", "yiddish", false},     {"yo", "yoruba", false},
                                    {"yue", "cantonese", true},   {"zh", "chinese", true},
                                    {NULL, NULL, false}};

const hg_language *hg_language_find(const char *given) {
    static const char *const others[][2] = {{"jv", "jw"},  {"nb", "no"},      {"iw", "he"},
                                            {"fil", "tl"}, {"burmese", "my"}, {"mandarin", "zh"}};
    char word[32] = "";
    memcpy(word, given, hg_min(strcspn(given, "-_"), sizeof word - 1));
    for (size_t i = 0; i < HG_COUNT(others); i++)
        if (strcasecmp(word, others[i][0]) == 0) return hg_language_find(others[i][1]);
    for (const hg_language *each = hg_languages; each->code; each++)
        if (strcasecmp(word, each->code) == 0 || strcasecmp(word, each->name) == 0) return each;
    return NULL;
}
