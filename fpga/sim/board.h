/* The simulated card behind XRT's driver interface: a memory apart from the host's, and a thread that starts the
 * Verilated core for each command and clocks it until it interrupts. Safe from any thread. */
#pragma once

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "fpga/sim/core_model.h"

namespace helmgemm {

struct buffer {
    using bytes = std::unique_ptr<char, decltype(&std::free)>;
    char *host = nullptr;
    bytes own_host{nullptr, std::free}, card{nullptr, std::free}; /* a command has nothing on the card */
    size_t size = 0;
    uint64_t address = 0;
    unsigned flags = 0;
};

class board {
  public:
    /* Throws std::bad_alloc, as `allocate` does when either memory runs out. */
    board();
    ~board();

    /* `host` is the caller's copy, or null for one to be made. */
    unsigned allocate(void *host, size_t size, unsigned flags);
    void release(unsigned handle);
    /* Null if there is none. */
    std::shared_ptr<buffer> find(unsigned handle);

    void submit(std::shared_ptr<buffer> command);
    /* Whether a command has ended since the last call. */
    bool wait(int timeout_ms);
    uint32_t read_register(uint32_t offset);

  private:
    void work();
    bool execute(const buffer &command);

    std::mutex core_mutex;
    std::unique_ptr<hg_core_model, decltype(&hg_core_model_destroy)> core;

    std::mutex mutex; /* of the rest; never held with the other */
    std::condition_variable has_work, has_ended;
    std::map<unsigned, std::shared_ptr<buffer>> buffers;
    std::deque<std::shared_ptr<buffer>> commands;
    unsigned next_handle = 1;
    uint64_t next_address, free_bytes, runs_before_hang;
    bool has_news = false, is_stopping = false;
    std::thread worker;
};

} // namespace helmgemm
