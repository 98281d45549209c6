/* Keys, with their lines for the config file. The hashes are sha256sum's. */
#pragma once

#define ADA_KEY "key-of-ada"
#define ADA_LINE "key = sha256:5532e44183f47ed1fc146851b96d585c24da5bd5fe31a885cebc357261ed8f7f\n"
#define BOB_KEY "key-of-bob"
#define BOB_LINE "key = sha256:808a1d81b5de08d72083995df738947d519d230a20c236003268f0f4b65ee475\n"
#define WATCHER_KEY "key-of-watcher"
#define WATCHER_LINE "key = sha256:47aeeab2f1d6132da03eb123289c0830e4bdae7f8a1db68509180c7479754258\n"
#define BOSS_KEY "key-of-boss"
#define BOSS_LINE "key = sha256:8113d3fe37ba79a9c85c0530fb8675657794320c846f7f5c72be82c83293eda0\n"
