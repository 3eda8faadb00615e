// Factorisations through LAPACK. helpers.py explains the form of this file.
// The order of a square matrix that exists always fits LAPACK's 32-bit integers.

//@ lapack_enter
// Keeps LAPACK to this thread, and returns 1, unless the matrix is large and no other thread is at work.
static int sdfg_lapack_enter(int shared, int64_t order) {
    if (!shared && order >= 256) return 0;
    sdfg_blas_enter();
    return 1;
}
//@ gesv f c
// Solves for the columns of b; both matrices are column-major. Returns 1 if memory ran out.
static int sdfg_gesv_$t(void *getrf, void *getrs, int shared, int64_t order, $T *a, $T *b, int32_t *info, int64_t columns) {
    *info = 0;
    if (order <= 0) return 0;
    int n = order, few[64], *pivots = n <= 64 ? few : sdfg_allocate(order * sizeof(int), 0);
    if (!pivots) return 1;
    int entered = sdfg_lapack_enter(shared, order);
    ((void (*)(int *, int *, $T *, int *, int *, int *))getrf)(&n, &n, a, &n, pivots, info);
    for (int64_t done = 0; done < columns && !*info; done += 1 << 30) {
        int k = columns - done < 1 << 30 ? columns - done : 1 << 30;
        ((void (*)(char *, int *, int *, $T *, int *, int *, $T *, int *, int *, __SIZE_TYPE__))getrs)(
            "N", &n, &k, a, &n, pivots, b + done * order, &n, info, 1);
    }
    if (entered) sdfg_blas_leave();
    if (pivots != few) sdfg_release((void **)&pivots);
    return 0;
}
//@ potrf
// The lower triangle of a row-major matrix is the upper triangle of a column-major one.
static void sdfg_potrf(void *potrf, int shared, int64_t order, void *a, int32_t *info) {
    *info = 0;
    if (order <= 0) return;
    int n = order, entered = sdfg_lapack_enter(shared, order);
    ((void (*)(char *, int *, void *, int *, int *, __SIZE_TYPE__))potrf)("U", &n, a, &n, info, 1);
    if (entered) sdfg_blas_leave();
}
