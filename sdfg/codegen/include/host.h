// What the host side of a GPU program needs. helpers.py explains the form of this file.
// Once `error` is set, none of these does anything more.
//@ driver
// The functions of the CUDA driver, and the pool from which memory comes.
typedef struct {
    int (*launch)(int64_t function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared,
                  void *stream, void **parameters, void **);
    int (*allocate)(void **address, uint64_t bytes, void *pool, void *stream);
    int (*free)(void *address, void *stream);
    int (*clear)(void *address, unsigned char, uint64_t bytes, void *stream);
    int (*download)(void *to, const void *from, uint64_t bytes, void *stream);
    int (*wait)(void *stream);
    int (*encode)(void *map, int, unsigned rank, int64_t address, const int64_t *extents, const int64_t *strides,
                  const unsigned *box, const unsigned *steps, int, int, int, int);
    void *pool;
} sdfg_driver;
//@ host
// One run. `kernels` has, for each request and alignment, a function and the most blocks that it should get.
// `error` is a status of the driver, or -1 if a request has failed. The request -1 looks for an interrupt.
typedef struct sdfg_host {
    const sdfg_driver *driver;
    int64_t (*kernels)[2][2];
    void *stream;
    int (*serve)(struct sdfg_host *, int request, int64_t *words);
    int error;
    unsigned trips;
} sdfg_host;
#define SDFG_TRY(status) (host->error || (host->error = (status)))
//@ request
static void sdfg_request(sdfg_host *host, int request, int64_t *words) { SDFG_TRY(host->serve(host, request, words)); }
//@ stopped
static int sdfg_stopped(sdfg_host *host) {
    if (++host->trips % 256 == 0) sdfg_request(host, -1, 0);
    return host->error;
}
//@ buffer
typedef struct { void *address; sdfg_host *host; } sdfg_buffer;
//@ release
static void sdfg_release(sdfg_buffer *buffer) {
    if (buffer->address) buffer->host->driver->free(buffer->address, buffer->host->stream);
}
//@ allocate
// The request reports a lack of memory.
static sdfg_buffer sdfg_allocate(sdfg_host *host, int64_t bytes, int zeroed, int request) {
    sdfg_buffer buffer = {0, host};
    if (host->error) return buffer;
    if (bytes >> 46 || host->driver->allocate(&buffer.address, bytes / 16 * 16 + 16, host->driver->pool, host->stream)) {
        sdfg_request(host, request, &bytes);
        buffer.address = host->error ? 0 : (void *)bytes;
    }
    if (zeroed && bytes) SDFG_TRY(host->driver->clear(buffer.address, 0, bytes, host->stream));
    return buffer;
}
//@ fetch
static void *sdfg_fetch(sdfg_host *host, void *to, const void *from, int bytes) {
    SDFG_TRY(host->driver->download(to, from, bytes, host->stream));
    SDFG_TRY(host->driver->wait(host->stream));
    return to;
}
//@ loaded
static const int64_t *sdfg_loaded(sdfg_host *host, int request, int64_t aligned) {
    const int64_t *kernel = host->kernels[request][aligned];
    if (!__atomic_load_n(kernel, __ATOMIC_ACQUIRE)) sdfg_request(host, request, &aligned);
    return kernel;
}
//@ launch
static void sdfg_launch(sdfg_host *host, const int64_t *kernel, int64_t blocks, int threads, int shared, void **parameters) {
    SDFG_TRY(host->driver->launch(*kernel, blocks, 1, 1, threads, 1, 1, shared, host->stream, parameters, 0));
}
//@ tensor
typedef struct { _Alignas(64) int64_t words[16]; } sdfg_tensor;
//@ describe
// Describes a source of bulk copies: its address, extents and strides, with the contiguous axis first.
// If its lines are not aligned, the request puts a copy in its place, and that is the result.
static sdfg_buffer sdfg_describe(sdfg_host *host, sdfg_tensor *tensor, int mapped, int rank, int64_t *words, int request) {
    int64_t *extents = words + 1, *strides = extents + rank, bytes[5];
    int fits = words[0] % 16 == 0 && (extents[0] == 1 || strides[0] == 1);
    for (int axis = 0; axis < rank; axis++) {
        fits &= 0 < extents[axis] && extents[axis] < (1L << 31) - 1024;
        fits &= !axis || extents[axis] == 1 || (0 < strides[axis] && strides[axis] < 1L << 39 && strides[axis] % 8 == 0);
    }
    if (!fits) sdfg_request(host, request, words);
    const sdfg_buffer copy = {fits || host->error ? 0 : (void *)words[0], host};
    tensor->words[0] = words[0];
    for (int axis = 0; axis < rank; axis++) {
        tensor->words[1 + axis] = extents[axis];
        bytes[axis] = 2 * (tensor->words[6 + axis] = extents[axis] == 1 ? 8 : strides[axis]);
    }
    // Elements of 16 bits, in panels that are swizzled by 128 bytes.
    const unsigned box[] = {64, 64, 1, 1, 1}, steps[] = {1, 1, 1, 1, 1};
    if (mapped) SDFG_TRY(host->driver->encode(tensor, 1, rank, words[0], extents, bytes + 1, box, steps, 0, 3, 2, 0));
    return copy;
}
