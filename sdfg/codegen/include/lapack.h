// Factorisations through LAPACK. helpers.py explains the form of this file.
// Integers go by address and have 64 bits, so on a little-endian machine they suit a LAPACK of 32 bits too.
// The order of a square matrix that exists always fits in 32 bits.

//@ lapack
// A routine in the form that keeps to the calling thread, and in the one that may start threads.
typedef struct { void *serial, *threaded; } sdfg_lapack;
//@ lapack_form
// LAPACK gets threads if the matrix is large and no other thread is at work.
static void *sdfg_lapack_form(sdfg_lapack routine, int shared, int64_t order) {
    return !shared && order >= 256 ? routine.threaded : routine.serial;
}
//@ gesv f c
// Solves for the columns of b; both matrices are column-major. Returns 1 if memory ran out.
static int sdfg_gesv_$t(sdfg_blas *blas, sdfg_lapack getrf, sdfg_lapack getrs, int shared, int64_t order, $T *a, $T *b,
                        int32_t *info, int64_t columns) {
    *info = 0;
    if (order <= 0) return 0;
    // Only LAPACK reads the pivots, at the width at which it wrote them.
    int64_t status = 0, few[64], *pivots = order <= 64 ? few : sdfg_allocate(order * sizeof(int64_t), 0);
    if (!pivots) return 1;
    void (*factor)(void *, void *, $T *, void *, void *, void *) = sdfg_lapack_form(getrf, shared, order);
    void (*solve)(char *, void *, void *, $T *, void *, void *, $T *, void *, void *, __SIZE_TYPE__) =
        sdfg_lapack_form(getrs, shared, order);
    sdfg_blas_enter(blas);
    factor(&order, &order, a, &order, pivots, &status);
    for (int64_t done = 0; done < columns && !status; done += 1 << 30) {
        int64_t count = columns - done < 1 << 30 ? columns - done : 1 << 30;
        solve("N", &order, &count, a, &order, pivots, b + done * order, &order, &status, 1);
    }
    sdfg_blas_leave(blas);
    *info = status;
    if (pivots != few) sdfg_release((void **)&pivots);
    return 0;
}
//@ potrf
// The lower triangle of a row-major matrix is the upper triangle of a column-major one.
static void sdfg_potrf(sdfg_blas *blas, sdfg_lapack potrf, int shared, int64_t order, void *a, int32_t *info) {
    *info = 0;
    if (order <= 0) return;
    int64_t status = 0;
    void (*factor)(char *, void *, void *, void *, void *, __SIZE_TYPE__) = sdfg_lapack_form(potrf, shared, order);
    sdfg_blas_enter(blas);
    factor("U", &order, a, &order, &status, 1);
    sdfg_blas_leave(blas);
    *info = status;
}
