/* The GEMM socket, with sealed shared memory. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "clients/blas/link.h"

/* A server whose heart beats may keep a call queued for so many timeouts. */
enum { QUEUED_TIMEOUTS = 15 };

static void close_descriptor(const hg_blas_link *link, int *descriptor) {
    pthread_mutex_lock(link->fork_lock);
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
    pthread_mutex_unlock(link->fork_lock);
}

/* The server empties the memory of a connection that has ended, so the two go together. */
static void close_link(hg_blas_link *link) {
    close_descriptor(link, &link->socket);
    close_descriptor(link, &link->unsent_memory);
    if (link->memory) munmap(link->memory, link->memory_bytes);
    link->memory = NULL;
    link->memory_bytes = 0;
}

static hg_status send_message(hg_blas_link *link, const void *data, size_t bytes, hg_error *err) {
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {.room = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, bytes}, .msg_iovlen = 1};
    if (link->unsent_memory >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &link->unsent_memory, sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    if (sendmsg(link->socket, &message, MSG_NOSIGNAL) < 0) return hg_fail(err, HG_IO, "cannot send: %m");
    if (link->unsent_memory >= 0) close_descriptor(link, &link->unsent_memory);
    return HG_OK;
}

/* It looks once more after its time is up, so that a program which was itself stopped does not blame the server. */
static hg_status receive(const hg_blas_link *link, int wait_ms, hg_gemm_reply *reply, hg_error *err) {
    for (const int64_t deadline_ms = hg_blas_now_ms() + wait_ms;;) {
        const int64_t left_ms = hg_max(deadline_ms - hg_blas_now_ms(), 0);
        poll(&(struct pollfd){link->socket, POLLIN, 0}, 1, (int)left_ms);
        char message[sizeof *reply];
        const ssize_t bytes = recv(link->socket, message, sizeof message, 0);
        if (bytes > 0) return hg_gemm_reply_read(message, bytes, reply, err);
        if (bytes == 0 || errno != EAGAIN) return hg_fail(err, HG_IO, "it hung up");
        if (left_ms == 0) return hg_fail(err, HG_BUSY, "it was silent for %d ms", wait_ms);
    }
}

static hg_status open_link(hg_blas_link *link, bool is_in_doubt, int wait_ms, hg_gemm_reply *reply, hg_error *err) {
    /* An idle connection has nothing to read, unless it has ended. */
    if (link->socket >= 0 && !is_in_doubt && poll(&(struct pollfd){link->socket, POLLIN, 0}, 1, 0) == 0) return HG_OK;
    close_link(link);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, link->settings->socket_path, strlen(link->settings->socket_path));
    link->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link->socket < 0 || connect(link->socket, (struct sockaddr *)&address, sizeof address) != 0) {
        if (errno == EPROTOTYPE) return hg_fail(err, HG_INVALID, "it is not the socket of `serve --gemm-socket`");
        return hg_fail(err, errno == EACCES ? HG_INVALID : HG_IO, "cannot connect: %m");
    }
    hg_gemm_hello hello = {.magic = HG_GEMM_HELLO_MAGIC};
    memcpy(hello.key, link->settings->key, sizeof hello.key);
    HG_TRY(send_message(link, &hello, sizeof hello, err));
    return receive(link, wait_ms, reply, err);
}

static hg_status map(hg_blas_link *link, size_t bytes, hg_error *err) {
    /* Growing a file past that limit would kill the program with SIGXFSZ. */
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && bytes > file_size.rlim_cur)
        return hg_fail(err, HG_NO_MEMORY, "%zu bytes of shared memory are over the limit on a file's size", bytes);
    const int file = link->unsent_memory = memfd_create("helmgemm-blas", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    const bool is_sealed = file >= 0 && ftruncate(file, (off_t)bytes) == 0 &&
                           fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
    void *memory = is_sealed ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (memory == MAP_FAILED) return hg_fail(err, HG_NO_MEMORY, "cannot share %zu bytes: %m", bytes);
    link->memory = memory;
    return HG_OK;
}

static hg_status exchange(hg_blas_link *link, const hg_gemm_call *call, int work_ms, hg_gemm_reply *reply,
                          hg_error *err) {
    const int timeout_ms = link->settings->timeout_ms;
    const int64_t deadline_ms = hg_blas_now_ms() + (int64_t)QUEUED_TIMEOUTS * timeout_ms + work_ms;
    HG_TRY(send_message(link, call, sizeof *call, err));
    for (;;) {
        HG_TRY(receive(link, timeout_ms, reply, err));
        if (reply->status != HG_GEMM_STILL_WORKING) return HG_OK;
        if (hg_blas_now_ms() > deadline_ms) return hg_fail(err, HG_BUSY, "it is alive, but does not finish the call");
    }
}

const hg_blas_transport hg_blas_socket_transport = {open_link, map, exchange, close_link};
