/* Attributes, items and slices. As in Jinja, `a.b` tries a method and then an item, and `a[b]` the other way round. */
#include "models/text/jinja/builtin.h"

static hg_py loop_attribute(const hg_loop *loop, hg_span name) {
    const int64_t index = (int64_t)loop->index, count = (int64_t)loop->sequence.count;
    if (hg_span_is(name, "first")) return hg_py_bool(index == 0);
    if (hg_span_is(name, "last")) return hg_py_bool(index == count - 1);
    if (hg_span_is(name, "index0")) return hg_py_int(index);
    if (hg_span_is(name, "index")) return hg_py_int(index + 1);
    if (hg_span_is(name, "revindex0")) return hg_py_int(count - index - 1);
    if (hg_span_is(name, "revindex")) return hg_py_int(count - index);
    if (hg_span_is(name, "length")) return hg_py_int(count);
    if (hg_span_is(name, "depth0")) return hg_py_int(0);
    if (hg_span_is(name, "depth")) return hg_py_int(1);
    if (hg_span_is(name, "previtem") && index > 0) return loop->sequence.items[index - 1];
    if (hg_span_is(name, "nextitem") && index + 1 < count) return loop->sequence.items[index + 1];
    return hg_py_undefined(name);
}

hg_py hg_py_attribute(hg_render *render, hg_py owner, hg_span name) {
    if (owner.kind == HG_PY_UNDEFINED) return hg_render_refuse(render, "cannot look into", owner);
    if (owner.kind == HG_PY_LOOP) return loop_attribute(owner.loop, name);
    const hg_builtin *method = hg_method_find(owner.kind, name);
    if (method) return method->run ? (hg_py){.kind = HG_PY_BUILTIN, .builtin = method} : hg_py_undefined(name);
    const hg_py *found = NULL;
    if (owner.kind == HG_PY_NAMESPACE) found = hg_scope_find(render, owner.scope, name);
    if (owner.kind == HG_PY_DICT) found = hg_py_lookup(render, owner, hg_py_string(name));
    return found ? *found : hg_py_undefined(name);
}

/* Where the character that is `count` after the one at `at` starts, or with a negative count before it. */
static size_t skip_characters(hg_span text, size_t at, int64_t count) {
    for (; count > 0 && at < text.bytes; count--) hg_character_next(text, &at);
    for (; count < 0 && at > 0; count++) hg_character_previous(text, &at);
    return at;
}

hg_py hg_py_item(hg_render *render, hg_py owner, hg_py key) {
    const hg_py *found = owner.kind == HG_PY_DICT ? hg_py_lookup(render, owner, key) : NULL;
    if (found) return *found;
    if (key.kind == HG_PY_STRING) return hg_py_attribute(render, owner, key.text);
    if (owner.kind == HG_PY_UNDEFINED) return hg_render_refuse(render, "cannot look into", owner);
    const bool has_items = owner.kind == HG_PY_STRING || owner.kind == HG_PY_LIST || owner.kind == HG_PY_TUPLE;
    if (!has_items || !hg_py_is_whole(key)) return hg_py_of(HG_PY_UNDEFINED);
    const int64_t length = (int64_t)hg_py_length(render, owner), index = key.integer + (key.integer < 0 ? length : 0);
    if (index < 0 || index >= length) return hg_py_of(HG_PY_UNDEFINED);
    if (owner.kind != HG_PY_STRING) return owner.items[index];
    const size_t start = skip_characters(owner.text, 0, index);
    return hg_py_string(hg_span_cut(owner.text, start, skip_characters(owner.text, start, 1)));
}

static int64_t slice_end(hg_render *render, hg_py given, int64_t length, bool is_backwards, bool is_high) {
    const int64_t low = -is_backwards, high = length - is_backwards;
    if (!hg_py_is_given(given)) return is_high ? high : low;
    const int64_t index = hg_py_need_int(render, given, 0);
    return index < 0 ? hg_max(index + length, low) : hg_min(index, high);
}

static hg_py slice_text(hg_render *render, hg_span text, int64_t first, int64_t count, int64_t stride) {
    size_t at = skip_characters(text, 0, first);
    if (stride == 1) return hg_py_string(hg_span_cut(text, at, skip_characters(text, at, count)));
    const size_t start = render->out.bytes;
    for (; count > 0 && render->status == HG_OK; count--, at = skip_characters(text, at, stride))
        hg_render_write(render, hg_span_cut(text, at, skip_characters(text, at, 1)));
    return hg_render_take(render, start);
}

hg_py hg_py_slice(hg_render *render, hg_py owner, hg_py start, hg_py stop, hg_py step) {
    if (owner.kind != HG_PY_STRING && owner.kind != HG_PY_LIST && owner.kind != HG_PY_TUPLE)
        return hg_render_refuse(render, "cannot slice", owner);
    const int64_t length = (int64_t)hg_py_length(render, owner);
    const int64_t stride = hg_max(hg_min(hg_py_need_int(render, step, 1), length + 1), -length - 1);
    if (!stride) return hg_render_fail(render, "a slice's step is zero");
    const bool is_backwards = stride < 0;
    const int64_t first = slice_end(render, start, length, is_backwards, is_backwards);
    const int64_t span = slice_end(render, stop, length, is_backwards, !is_backwards) - first;
    const int64_t count = hg_max(0, (span + stride + (is_backwards ? 1 : -1)) / stride);
    if (owner.kind == HG_PY_STRING) return slice_text(render, owner.text, first, count, stride);
    if (stride == 1) return hg_py_list(owner.kind, count ? owner.items + first : NULL, count);
    hg_py *items = hg_render_array(render, count, sizeof *items);
    for (int64_t i = 0; items && i < count; i++) items[i] = owner.items[first + i * stride];
    return hg_py_list(owner.kind, items, count);
}
