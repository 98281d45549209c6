/* What Prometheus is told of the remote devices. */
#include "server/metrics/exposition.h"
#include "server/remote/device.h"
#include "server/remote/routes.h"

typedef enum { UP, STEPS, ABSENCES, WEIGHTS, JOULES, SENT, SENT_AS_F32, LINK, COMPRESSING, FIGURES } figure;

static const struct {
    const char *name, *type, *help;
} families[FIGURES] = {
    [UP] = {"helmgemm_remote_up", "gauge", "Whether the peer is there."},
    [STEPS] = {"helmgemm_remote_steps_total", "counter", "Steps that it has done."},
    [ABSENCES] = {"helmgemm_remote_local_steps_total", "counter", "Steps that the CPU has done in its place."},
    [WEIGHTS] = {"helmgemm_remote_weight_bytes_total", "counter", "Of weights, as they were sent."},
    [JOULES] = {"helmgemm_remote_joules_total", "counter",
                "What it reported for our steps. Its own helmgemm_energy figures hold the same joules."},
    [SENT] = {"helmgemm_remote_tensor_bytes_total", "counter", "Of inputs and outputs, as they were sent."},
    [SENT_AS_F32] = {"helmgemm_remote_tensor_f32_bytes_total", "counter", "What they would have been in raw f32."},
    [LINK] = {"helmgemm_remote_link_bytes_per_second", "gauge", "As last measured."},
    [COMPRESSING] = {"helmgemm_remote_compressing", "gauge", "Whether transfers are compressed."},
};

static void print_figure(hg_text *text, figure which, hg_peer *peer, hg_direction direction) {
    const double values[FIGURES] = {
        [UP] = !peer->is_away,
        [STEPS] = (double)peer->steps,
        [ABSENCES] = (double)peer->absences,
        [WEIGHTS] = (double)peer->weight_bytes,
        [JOULES] = (double)peer->energy_uj / 1e6,
        [SENT] = (double)peer->wire_bytes[direction],
        [SENT_AS_F32] = (double)peer->f32_bytes[direction],
        [LINK] = peer->link_bytes_per_s[direction],
        [COMPRESSING] = hg_peer_squeezes(peer, direction),
    };
    hg_text_print(text, "%s", families[which].name);
    hg_expose_label(text, "{device=", peer->name);
    if (which >= SENT) hg_expose_label(text, ",direction=", direction == HG_OUTWARD ? "out" : "home");
    if (which == JOULES) {
        pthread_mutex_lock(&peer->lock);
        hg_expose_label(text, ",source=", *peer->energy_source ? peer->energy_source : "unknown");
        pthread_mutex_unlock(&peer->lock);
    }
    hg_text_print(text, "} %.15g\n", values[which]);
}

void hg_remote_expose(const hg_device_list *devices, hg_text *text) {
    for (figure which = 0; which < FIGURES; which++) {
        for (size_t i = 0, count = 0; i < devices->count; i++) {
            if (!devices->devices[i]->is_remote) continue;
            if (!count++) hg_expose_family(text, families[which].name, families[which].type, families[which].help);
            for (int direction = 0; direction < (which >= SENT ? HG_DIRECTIONS : 1); direction++)
                print_figure(text, which, hg_remote_peer(devices->devices[i]), direction);
        }
    }
}
