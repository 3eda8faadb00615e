// Sorting with AVX2: quicksort on integer keys, down to networks in registers. helpers.py explains the form of this file.

//@ words
typedef int32_t sdfg_words __attribute__((vector_size(32), aligned(4), may_alias));
typedef float sdfg_signs __attribute__((vector_size(32)));
#define SDFG_WORDS ((sdfg_words){0, 1, 2, 3, 4, 5, 6, 7})
#define SDFG_BLEND(no, yes, mask) ((sdfg_words)__builtin_ia32_blendvps256((sdfg_signs)(no), (sdfg_signs)(yes), (sdfg_signs)(mask)))
#ifdef __clang__
#define SDFG_PERMUTE __builtin_ia32_permvarsi256
#else
#define SDFG_PERMUTE __builtin_shuffle
#endif
//@ splits
// For each mask of eight words, the order that puts the marked ones last.
static sdfg_words sdfg_splits[256];
__attribute__((constructor, optimize("O1"))) static void sdfg_fill_splits(void) {
    for (int mask = 0; mask < 256; mask++)
        for (int at = 0, next = 0; at < 16; at++)
            if ((mask >> at % 8 & 1) == at / 8) sdfg_splits[mask][next++] = at % 8;
}
//@ key int32 int64
typedef $T __attribute__((may_alias)) sdfg_key_$t;
//@ exchange int32
// Leaves the smaller key of each lane in `low`.
SDFG_INLINE void sdfg_exchange_int32(sdfg_words *low, sdfg_words *high) {
    sdfg_words a = *low, b = *high;
    __asm__("vpminsd %2, %1, %0" : "=x"(*low) : "x"(a), "x"(b));
    __asm__("vpmaxsd %2, %1, %0" : "=x"(*high) : "x"(a), "x"(b));
}
//@ exchange int64
SDFG_INLINE void sdfg_exchange_int64(sdfg_words *low, sdfg_words *high) {
    sdfg_words a = *low, b = *high, change = (a ^ b) & (sdfg_words)((sdfg_v4_int64)a > (sdfg_v4_int64)b);
    *low = a ^ change, *high = b ^ change;
}
//@ network int32 int64
// A bitonic sort of `rows` vectors. Key number i ends in row i % rows, so that most steps move nothing between lanes.
SDFG_INLINE void sdfg_network_$t(sdfg_key_$t *keys, sdfg_key_$t *sorted, const int levels) {
    enum { WORDS = $BITS / 32, LANES = 8 / WORDS };
    const int rows = 1 << levels, stages = levels + 4 - WORDS;
    sdfg_words v[16];
    #pragma GCC unroll 16
    for (int row = 0; row < rows; row++) v[row] = ((sdfg_words *)keys)[row];
    #pragma GCC unroll 8
    for (int stage = 0; stage < stages; stage++)
        #pragma GCC unroll 8
        for (int step = 0; step <= stage; step++) {
            const int top = 1 << (stage - step), partner = step ? top : 2 * top - 1;
            const sdfg_words across = SDFG_WORDS ^ (partner >> levels) * WORDS, upper = (SDFG_WORDS & (top >> levels) * WORDS) != 0;
            #pragma GCC unroll 16
            for (int row = 0; row < rows; row++) {
                const int other = row ^ (partner & (rows - 1));
                if (other < row) continue;
                sdfg_words low = v[row], high = SDFG_PERMUTE(v[other], across);
                sdfg_exchange_$t(&low, &high);
                v[other] = top < rows ? high : SDFG_PERMUTE(SDFG_BLEND(high, low, upper), across);
                v[row] = top < rows ? low : SDFG_BLEND(low, high, upper);
            }
        }
    #pragma GCC unroll 16
    for (int row = 0; row < rows; row++) ((sdfg_words *)keys)[row] = v[row];
    for (int lane = 0; lane < LANES; lane++)
        for (int row = 0; row < rows; row++) sorted[lane * rows + row] = keys[row * LANES + lane];
}
//@ sort_few int32 int64
// Sorts up to 16 vectors of keys.
__attribute__((noinline)) static void sdfg_sort_few_$t(const sdfg_key_$t *from, sdfg_key_$t *to, int64_t count) {
    enum { LANES = 256 / $BITS };
    sdfg_key_$t keys[16 * LANES] __attribute__((aligned(32))), sorted[16 * LANES] __attribute__((aligned(32)));
    for (int at = 0; at < 16 * LANES; at++) keys[at] = INT${BITS}_MAX;
    __builtin_memcpy(keys, from, count * sizeof *from);
    if (count <= 2 * LANES) sdfg_network_$t(keys, sorted, 1);
    else if (count <= 8 * LANES) sdfg_network_$t(keys, sorted, 3);
    else sdfg_network_$t(keys, sorted, 4);
    __builtin_memcpy(to, sorted, count * sizeof *to);
}
//@ partition int32 int64
// Copies the keys up to the pivot to the front, and the others to the back. Returns how many are in front.
__attribute__((noinline)) static int64_t sdfg_partition_$t(const sdfg_key_$t *from, sdfg_key_$t *to, int64_t count, $T pivot) {
    enum { WORDS = $BITS / 32, LANES = 8 / WORDS };
    typedef $T lanes __attribute__((vector_size(32)));
    sdfg_key_$t *left = to, *right = to + count;
    const sdfg_key_$t *end = from + count;
    for (int rest = count % LANES; rest; rest--, from++) {
        *left = right[-1] = *from;
        left += *from <= pivot, right -= *from > pivot;
    }
    #pragma GCC unroll 2
    for (; from < end; from += LANES) {
        sdfg_words v = *(const sdfg_words *)from;
        unsigned mask = __builtin_ia32_movmskps256((sdfg_signs)((lanes)v > pivot));
        uint64_t larger = (unsigned)__builtin_popcount(mask) / WORDS;
        *(sdfg_words *)left = *(sdfg_words *)(right - LANES) = SDFG_PERMUTE(v, sdfg_splits[mask]);
        left += LANES - larger, right -= larger;
    }
    return left - to;
}
//@ segment int32 int64
// Keys that lie `here`, with as much room in `spare`. One of the two is `out`, where they are wanted.
// Only the places from `first` to `stop` need their final keys.
typedef struct { sdfg_key_$t *here, *spare, *out; int64_t count, first, stop; int depth; } sdfg_segment_$t;
//@ pivot int32 int64
// The median of a sample. Where that keeps failing, the middle of the range, which can be halved only so often.
__attribute__((noinline)) static $T sdfg_pivot_$t(const sdfg_segment_$t *s) {
    sdfg_key_$t sample[64];
    if (s->depth > 64) {
        $T low = s->here[0], high = low;
        for (int64_t at = 0; at < s->count; at++) low = s->here[at] < low ? s->here[at] : low, high = s->here[at] > high ? s->here[at] : high;
        return low + ($T)((($U)high - ($U)low) / 2);
    }
    if (s->count < 4096) {
        $T a = s->here[s->count / 4], b = s->here[s->count / 2], c = s->here[s->count / 4 * 3];
        $T low = a < b ? a : b, high = a < b ? b : a;
        return c < low ? low : c < high ? c : high;
    }
    int size = s->count < 65536 ? 15 : 63;
    for (int at = 0; at < size; at++) sample[at] = s->here[s->count / size * at + at * at % 61];
    sdfg_sort_few_$t(sample, sample, size);
    // If few keys at one end are wanted, most of the others can be set aside at once.
    if (s->stop < s->count / 4) return sample[s->stop * size / s->count + 2];
    if (s->first > s->count / 4 * 3) return sample[s->first * size / s->count - 2];
    return sample[size / 2];
}
//@ split_keys int32 int64
// Leaves the lower part of a segment in its place, and returns the upper. Keys that are all equal are finished.
static sdfg_segment_$t sdfg_split_keys_$t(sdfg_segment_$t *s) {
    $T pivot = sdfg_pivot_$t(s);
    int64_t count = s->count, lower = sdfg_partition_$t(s->here, s->spare, count, pivot);
    if (lower == count) {
        lower = pivot == INT${BITS}_MIN ? 0 : sdfg_partition_$t(s->here, s->spare, count, pivot - 1);
        for (; count > lower; count--) s->out[count - 1] = pivot;
    }
    *s = (sdfg_segment_$t){s->spare, s->here, s->out, lower, s->first, s->stop, s->depth + 1};
    return (sdfg_segment_$t){s->here + lower, s->spare + lower, s->out + lower, count - lower, s->first - lower, s->stop - lower, s->depth};
}
//@ is_wanted int32 int64
SDFG_INLINE int sdfg_is_wanted_$t(const sdfg_segment_$t *s) { return s->count && s->stop > 0 && s->first < s->count; }
//@ sort_segment int32 int64
static int sdfg_sort_segment_$t(void *segments, int64_t number) {
    sdfg_segment_$t s = ((sdfg_segment_$t *)segments)[number];
    while (s.count > 4096 / $BITS && sdfg_is_wanted_$t(&s)) {
        sdfg_segment_$t upper = sdfg_split_keys_$t(&s);
        sdfg_sort_segment_$t(&upper, 0);
    }
    if (sdfg_is_wanted_$t(&s)) sdfg_sort_few_$t(s.here, s.out, s.count);
    else if (s.here != s.out) __builtin_memcpy(s.out, s.here, s.count * sizeof *s.out);
    return 0;
}
//@ split_segment int32 int64
// Splits a segment of a list in which every second place is free.
static int sdfg_split_segment_$t(void *segments, int64_t number) {
    sdfg_segment_$t *s = (sdfg_segment_$t *)segments + 2 * number;
    s[1] = s->count > 4096 && sdfg_is_wanted_$t(s) ? sdfg_split_keys_$t(s) : (sdfg_segment_$t){0};
    return 0;
}
//@ sort_keys int32 int64
// Sorts keys in place, as far as the places from `first` to `stop` need that. Returns 1 if memory ran out.
static int sdfg_sort_keys_$t(sdfg_key_$t *keys, int64_t count, int64_t first, int64_t stop) {
    sdfg_key_$t room[1024], *spare = count <= 1024 ? room : sdfg_allocate(sdfg_times(count, sizeof *keys), 0);
    if (!spare) return 1;
    sdfg_segment_$t segments[256];
    segments[0] = (sdfg_segment_$t){keys, spare, keys, count, first, stop, 0};
    int threads = sdfg_threads(4 * count, count / 4096), parts = 1;
    for (; threads > 1 && parts < 8 * threads && parts < 256; parts *= 2) {
        for (int at = parts - 1; at; at--) segments[2 * at] = segments[at];
        sdfg_parallel(sdfg_split_segment_$t, segments, parts, threads);
    }
    if (parts > 1) sdfg_parallel(sdfg_sort_segment_$t, segments, parts, threads);
    else sdfg_sort_segment_$t(segments, 0);
    if (spare != room) sdfg_release((void **)&spare);
    return 0;
}

// A float's key orders as NumPy sorts: both zeros are one key, and every NaN is the last.
//@ key_of float32 float64
SDFG_INLINE int${BITS}_t sdfg_key_of_$t($T a) {
    union { $T value; int${BITS}_t bits; } x = {a};
    int${BITS}_t size = x.bits & INT${BITS}_MAX;
    return a != a ? INT${BITS}_MAX : x.bits < 0 ? -size : size;
}
//@ key_of int32 int64
SDFG_INLINE $T sdfg_key_of_$t($T a) { return a; }
//@ key_of uint32 uint64
SDFG_INLINE int${BITS}_t sdfg_key_of_$t($T a) { return a ^ INT${BITS}_MIN; }
//@ sort int32 int64 uint32 uint64
static int sdfg_sort_$t(const $T *x, $T *y, int64_t count, int64_t first, int64_t stop) {
    for (int64_t at = 0; at < count; at++) y[at] = sdfg_key_of_$t(x[at]);
    if (sdfg_sort_keys_int$BITS((sdfg_key_int$BITS *)y, count, first, stop)) return 1;
    for (int64_t at = 0; at < count; at++) y[at] = sdfg_key_of_$t(y[at]);
    return 0;
}
//@ sort float32 float64
static int sdfg_sort_$t(const $T *x, $T *y, int64_t count, int64_t first, int64_t stop) {
    sdfg_key_int$BITS *keys = (sdfg_key_int$BITS *)y;
    int${BITS}_t special = 0;
    for (int64_t at = 0; at < count; at++) {
        keys[at] = sdfg_key_of_$t(x[at]);
        special |= (x[at] != x[at]) | (((const sdfg_key_int$BITS *)x)[at] == INT${BITS}_MIN);
    }
    if (sdfg_sort_keys_int$BITS(keys, count, special ? 0 : first, special ? count : stop)) return 1;
    // Zeros and NaNs come back with their own bits, in their order.
    int64_t zero = 0, nan = count;
    while (special && zero < count && keys[zero] < 0) zero++;
    while (special && nan && keys[nan - 1] == INT${BITS}_MAX) nan--;
    for (int64_t at = 0; at < count; at++) keys[at] = keys[at] < 0 ? -keys[at] | INT${BITS}_MIN : keys[at];
    for (int64_t at = 0; special && at < count; at++)
        if (!(x[at] < 0 || x[at] > 0)) y[x[at] == 0 ? zero++ : nan++] = x[at];
    return 0;
}
//@ argsort int32 uint32 float32 int64 uint64 float64
// The position stands in the low bits of each key, so equal keys keep their order. Wide keys lose bits to it,
// and each run that those would have ordered is sorted again by them.
static int sdfg_argsort_$t(const $T *x, int64_t *y, int64_t count, int64_t first, int64_t stop) {
    const int bits = $BITS == 32 ? 32 : 64 - __builtin_clzll(count | 1);
    const int64_t low = ((int64_t)1 << bits) - 1;
    for (int64_t at = 0; at < count; at++) y[at] = ((int64_t)sdfg_key_of_$t(x[at]) << (64 - $BITS) & ~low) | at;
    if (sdfg_sort_keys_int64(y, count, first, stop)) return 1;
    first = first < 0 ? 0 : first, stop = stop < count ? stop : count;
    if ($BITS == 64 && first < stop) {
        // The runs at the ends of the sorted part get their other members.
        for (int64_t at = first - 1, key; at >= 0; at--)
            if (!(((key = y[at]) ^ y[first]) & ~low)) y[at] = y[--first], y[first] = key;
        for (int64_t at = stop, key; at < count; at++)
            if (!(((key = y[at]) ^ y[stop - 1]) & ~low)) y[at] = y[stop], y[stop++] = key;
    }
    for (int64_t end; $BITS == 64 && first < stop; first = end) {
        for (end = first + 1; end < stop && !((y[end] ^ y[first]) & ~low);) end++;
        if (end - first < 2) continue;
        for (int64_t at = first; at < end; at++) y[at] = (sdfg_key_of_$t(x[y[at] & low]) & low) << bits | (y[at] & low);
        if (sdfg_sort_keys_int64(y + first, end - first, 0, end - first)) return 1;
    }
    for (int64_t at = 0; at < count; at++) y[at] &= low;
    return 0;
}
