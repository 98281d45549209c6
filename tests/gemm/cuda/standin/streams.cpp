/* Streams, events and graphs. Work runs as late as it may, when something waits for it, so a missing wait shows. */
#include <unistd.h>

#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "base/clock.h"
#include "tests/gemm/cuda/standin/state.h"

using namespace standin;

namespace {

struct timeline {
    int card = current_card();
    std::deque<work> pending;
    uint64_t done = 0;
};

/* A place in a stream. Both may outlive their handles. */
struct mark {
    std::shared_ptr<timeline> line;
    uint64_t position = 0, time_ns = 0;
};

struct recording {
    std::vector<work> nodes;
    std::vector<std::pair<cudaEvent_t, std::shared_ptr<mark>>> events; /* those that each launch records */
};

} // namespace

struct CUstream_st {
    std::shared_ptr<timeline> line = std::make_shared<timeline>();
    std::unique_ptr<recording> capture;
    cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
    pthread_t capturer = {};
    bool is_spoilt = false;
};

struct CUevent_st {
    int card;
    unsigned flags;
    std::shared_ptr<mark> recorded;
};

struct CUgraph_st {
    int card;
    std::shared_ptr<recording> content;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

template <typename T> std::set<T *> &live() {
    static auto *const all = new std::set<T *>;
    return *all;
}

template <typename T> cudaError_t create(T **out, T *object) {
    live<T>().insert(*out = object);
    driver().counts.live_objects++;
    return cudaSuccess;
}

template <typename T> T *checked(T *handle) {
    if (!live<T>().count(handle)) die("%p is not a live stream, event or graph", static_cast<void *>(handle));
    return handle;
}

template <typename T> cudaError_t destroy(T *handle) {
    live<T>().erase(checked(handle));
    driver().counts.live_objects--;
    delete handle;
    return cudaSuccess;
}

CUstream_st *stream_of(cudaStream_t handle) {
    if (handle != cudaStreamPerThread) return checked(handle);
    static thread_local CUstream_st *own[MAX_CARDS];
    if (!own[current_card()]) live<CUstream_st>().insert(own[current_card()] = new CUstream_st);
    return own[current_card()];
}

cudaError_t run_until(timeline &line, uint64_t position) {
    card_state &card = driver().cards[line.card];
    while (line.done < position) {
        work next = std::move(line.pending.front());
        line.pending.pop_front();
        line.done++;
        if (!card.fault) next();
    }
    return card.fault;
}

uint64_t end_of(const timeline &line) { return line.done + line.pending.size(); }

cudaError_t run_all(const CUstream_st *stream) { return run_until(*stream->line, end_of(*stream->line)); }

cudaError_t spoil(CUstream_st *stream, const char *why) {
    stream->is_spoilt = true;
    return refuse(cudaErrorStreamCaptureUnsupported, why);
}

void run_kernel(int card, const work &task) {
    driver_state &state = driver();
    if (state.cards[card].fault) return;
    if (is_injected("kernel") || (!state.fault_file.empty() && unlink(state.fault_file.c_str()) == 0)) {
        state.cards[card].fault = cudaErrorLaunchFailure;
        return;
    }
    uint64_t started_ns = hg_now_ns();
    task();
    state.cards[card].busy_ns += hg_now_ns() - started_ns;
}

bool is_reached(const mark *place) { return !place || place->line->done >= place->position; }

cudaError_t reach(const mark *place) { return place ? run_until(*place->line, place->position) : cudaSuccess; }

} // namespace

namespace standin {

cudaError_t enqueue(cudaStream_t handle, work task) {
    CUstream_st *stream = stream_of(handle);
    if (stream->capture) {
        if (stream->is_spoilt) return cudaErrorStreamCaptureInvalidated;
        stream->capture->nodes.push_back(std::move(task));
        return cudaSuccess;
    }
    stream->line->pending.push_back(std::move(task));
    return cudaSuccess;
}

cudaError_t enqueue_kernel(cudaStream_t handle, const work &task) {
    int card = current_card();
    if (stream_of(handle)->line->card != card)
        return refuse(cudaErrorInvalidResourceHandle, "launching on a stream of a card that is not the current one");
    driver().counts.direct_launches += !is_capturing(handle);
    return enqueue(handle, [=] { run_kernel(card, task); });
}

bool is_capturing(cudaStream_t handle) { return stream_of(handle)->capture != nullptr; }

cudaError_t finish_stream(cudaStream_t handle) {
    CUstream_st *stream = stream_of(handle);
    if (stream->capture) return spoil(stream, "waiting for a stream that is being captured");
    return run_all(stream);
}

void finish_card(int card) {
    for (CUstream_st *stream : live<CUstream_st>())
        if (stream->line->card == card) run_all(stream);
}

cudaError_t check_no_capture() {
    for (CUstream_st *stream : live<CUstream_st>()) {
        if (!stream->capture || stream->capture_mode == cudaStreamCaptureModeRelaxed) continue;
        if (stream->capture_mode == cudaStreamCaptureModeGlobal || pthread_equal(stream->capturer, pthread_self()))
            return spoil(stream, "allocating, freeing or waiting during a capture");
    }
    return cudaSuccess;
}

} // namespace standin

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    if (flags != cudaStreamNonBlocking) die("streams that wait for the legacy stream are not simulated");
    return call(__func__, CREATES, [&] { return create(pStream, new CUstream_st); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return call(__func__, RELEASES, [&] {
        run_all(checked(stream));
        return destroy(stream);
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return call(__func__, USES, [&] {
        cudaError_t error = check_no_capture();
        return error ? error : finish_stream(stream);
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return call(__func__, CREATES, [&] { return create(event, new CUevent_st{current_card(), flags, nullptr}); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return call(__func__, RELEASES, [&] { return destroy(event); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return call("cudaEventRecord", USES, [&] {
        const CUstream_st *on = stream_of(stream);
        if (checked(event)->card != on->line->card)
            return refuse(cudaErrorInvalidResourceHandle, "recording an event on another card's stream");
        if (is_capturing(stream) != (flags == cudaEventRecordExternal))
            return refuse(cudaErrorIllegalState, "an event must be external in a capture, and only there");
        auto place = std::make_shared<mark>(mark{on->line, end_of(*on->line) + 1});
        if (on->capture)
            on->capture->events.emplace_back(event, place);
        else
            event->recorded = place;
        return enqueue(stream, [place] { place->time_ns = hg_now_ns(); });
    });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    return call(__func__, USES, [&] {
        if (is_capturing(stream)) die("captures across streams are not simulated");
        return enqueue(stream, [place = checked(event)->recorded] { reach(place.get()); });
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return call(__func__, USES, [&] {
        cudaError_t error = check_no_capture();
        return error ? error : reach(checked(event)->recorded.get());
    });
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    return call(__func__, USES, [&] {
        const mark *from = checked(start)->recorded.get(), *to = checked(end)->recorded.get();
        if (!from || !to || (start->flags | end->flags) & cudaEventDisableTiming)
            return refuse(cudaErrorInvalidResourceHandle, "timing an event that was not recorded, or keeps no time");
        if (!is_reached(from) || !is_reached(to)) return cudaErrorNotReady;
        *ms = static_cast<float>(static_cast<int64_t>(to->time_ns - from->time_ns)) / 1e6f;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return call(__func__, USES, [&] {
        if (is_capturing(stream)) return refuse(cudaErrorIllegalState, "capturing a stream twice");
        checked(stream)->capture = std::make_unique<recording>();
        stream->capture_mode = mode;
        stream->capturer = pthread_self();
        stream->is_spoilt = false;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    return call(__func__, RELEASES, [&] {
        *pGraph = nullptr;
        if (!is_capturing(stream)) return refuse(cudaErrorIllegalState, "ending a capture that did not begin");
        if (stream->capture_mode != cudaStreamCaptureModeRelaxed && !pthread_equal(stream->capturer, pthread_self()))
            return refuse(cudaErrorStreamCaptureWrongThread, "ending another thread's capture");
        std::shared_ptr<recording> content = std::move(stream->capture);
        if (stream->is_spoilt || driver().cards[current_card()].fault) return cudaErrorStreamCaptureInvalidated;
        return create(pGraph, new CUgraph_st{stream->line->card, content});
    });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long) {
    return call(__func__, CREATES, [&] { return create(pGraphExec, new CUgraphExec_st{*checked(graph)}); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    return call(__func__, USES, [&] {
        if (checked(graphExec)->card != stream_of(stream)->line->card || is_capturing(stream))
            return refuse(cudaErrorInvalidValue, "launching a graph on another card, or into a capture");
        driver().counts.graph_launches++;
        const std::shared_ptr<timeline> &line = stream_of(stream)->line;
        for (auto &[event, place] : graphExec->content->events) {
            *place = {line, end_of(*line) + 1};
            checked(event)->recorded = place;
        }
        return enqueue(stream, [content = graphExec->content] {
            for (const work &node : content->nodes) node();
        });
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return call(__func__, RELEASES, [&] { return destroy(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    return call(__func__, RELEASES, [&] { return destroy(graphExec); });
}
