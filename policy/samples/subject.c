#include "policy/samples/subject.h"

#include "models/speech/whisper.h"

hg_subject_kind hg_subject_kind_of(const hg_subject *subject) {
    if (subject->text) return subject->text->kind == HG_SEQUENCES_DECODER ? HG_SUBJECT_DECODER : HG_SUBJECT_ENCODER;
    return subject->speech && hg_model_whisper_traits(subject->model) ? HG_SUBJECT_WHISPER : HG_SUBJECT_TENSORS;
}

/* With more axes than these, the classes are seldom along the last. */
static hg_measure measure_of_output(const hg_port *port, const char *operation) {
    const bool is_softmax = strcmp(operation, "Softmax") == 0 || strcmp(operation, "LogSoftmax") == 0;
    if (is_softmax) return port->has_shape && port->shape.rank <= 2 ? HG_MEASURE_KL : HG_MEASURE_L2;
    if (strcasestr(port->name, "logit") && (!port->has_shape || port->shape.rank <= 3)) return HG_MEASURE_KL;
    return strcasestr(port->name, "embed") ? HG_MEASURE_COSINE : HG_MEASURE_L2;
}

hg_measure hg_subject_measure(const hg_subject *subject) {
    if (subject->text) return subject->text->kind == HG_SEQUENCES_ENCODER ? HG_MEASURE_COSINE : HG_MEASURE_KL;
    if (subject->speech) return HG_MEASURE_KL;
    size_t count;
    const hg_port *ports = hg_model_outputs(subject->model, &count);
    hg_measure common = HG_MEASURE_COUNT;
    for (size_t i = 0; i < count; i++) {
        if (!hg_type_is_float(ports[i].type)) continue;
        const hg_measure measure = measure_of_output(&ports[i], hg_model_output_operation(subject->model, i));
        common = common == HG_MEASURE_COUNT || common == measure ? measure : HG_MEASURE_L2;
    }
    return common == HG_MEASURE_COUNT ? HG_MEASURE_L2 : common;
}
