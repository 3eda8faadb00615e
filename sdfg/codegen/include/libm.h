// The C library's functions on a CPU. helpers.py explains the form of this file.
//
// A function must have one value for one argument. But libm and each width of glibc's libmvec round differently, and
// a compiler that recognises a function evaluates it in yet another way. So a program uses one implementation of each
// function, under a name that the compiler does not know.
#include "elementary.h"

//@ from_libm
// Defines `name` as a function of libm. The volatile pointer hides which one it is.
#define sdfg_from_libm(name, T, function, parameters, arguments) \
    extern T function parameters; \
    __attribute__((const, noinline)) static T name parameters { \
        T (*volatile hidden) parameters = function; \
        return hidden arguments; \
    }
//@ all_widths
// Declares `name` as a function that GCC may vectorise, and defines its vector forms under the labels of the x86
// vector ABI. They call `name`_widest, with the harmless number `spare` in idle lanes, and so may the scalar form.
static const int32_t sdfg_mask[32] = {[0 ... 15] = -1};
#define SDFG_LANES(T, bytes) T __attribute__((vector_size(bytes)))
#define SDFG_EACH_v(apply, ...) apply(a, __VA_ARGS__)
#define SDFG_EACH_vv(apply, ...) apply(a, __VA_ARGS__), apply(b, __VA_ARGS__)
#define SDFG_PARAMETER(x, V) V x
#define SDFG_WIDEN(x, T, spare) ({ \
    SDFG_WIDEST(T) wide, idle = (SDFG_WIDEST(T)){0} + (T)spare; \
    __asm__("" : "=x"(wide) : "0"(x)); \
    SDFG_LANES(int32_t, sizeof wide) used; \
    __builtin_memcpy(&used, sdfg_mask + 16 - sizeof x / 4, sizeof used); \
    sizeof x == sizeof wide ? wide : (SDFG_WIDEST(T))(((__typeof__(used))wide & used) | ((__typeof__(used))idle & ~used)); })
#define SDFG_FORM(name, form, label, V, T, operands, spare) \
    __attribute__((visibility("hidden"), weak)) V name##form(SDFG_EACH_##operands(SDFG_PARAMETER, V)) __asm__(label); \
    V name##form(SDFG_EACH_##operands(SDFG_PARAMETER, V)) { \
        union { SDFG_WIDEST(T) all; V first; } result = {name##_widest(SDFG_EACH_##operands(SDFG_WIDEN, T, spare))}; \
        return result.first; \
    }
#define SDFG_VECTOR_FORM(name, isa, lanes, T, operands, spare) \
    SDFG_FORM(name, _##isa, "_ZGV" #isa "N" #lanes #operands "_" #name, SDFG_LANES(T, lanes * sizeof(T)), T, operands, spare)
#if defined(__AVX512F__)
#define SDFG_WIDEST(T) SDFG_LANES(T, 64)
#define SDFG_ANY(mask) __builtin_ia32_ptestmd512((SDFG_WIDEST(int))(mask), (SDFG_WIDEST(int)){0} - 1, -1)
#define SDFG_PREFIX(in16, in32, in64) "_ZGVeN" #in64
#define SDFG_WIDE_FORMS(name, in32, in64, ...) \
    SDFG_VECTOR_FORM(name, d, in32, __VA_ARGS__) SDFG_VECTOR_FORM(name, e, in64, __VA_ARGS__)
#elif defined(__AVX2__)
#define SDFG_WIDEST(T) SDFG_LANES(T, 32)
#define SDFG_ANY(mask) __builtin_ia32_movmskps256((SDFG_WIDEST(float))(mask))
#define SDFG_PREFIX(in16, in32, in64) "_ZGVdN" #in32
#define SDFG_WIDE_FORMS(name, in32, in64, ...) SDFG_VECTOR_FORM(name, d, in32, __VA_ARGS__)
#elif defined(__AVX__)
#define SDFG_WIDEST(T) SDFG_LANES(T, 32)
#define SDFG_ANY(mask) __builtin_ia32_movmskps256((SDFG_WIDEST(float))(mask))
#define SDFG_PREFIX(in16, in32, in64) "_ZGVcN" #in32
#define SDFG_WIDE_FORMS(name, in32, in64, ...) SDFG_VECTOR_FORM(name, c, in32, __VA_ARGS__)
#else
#define SDFG_WIDEST(T) SDFG_LANES(T, 16)
#define SDFG_ANY(mask) __builtin_ia32_movmskps((SDFG_WIDEST(float))(mask))
#define SDFG_PREFIX(in16, in32, in64) "_ZGVbN" #in16
#define SDFG_WIDE_FORMS(...)
#endif
#define SDFG_VECTOR_FORMS(name, T, operands, spare, in16, in32, in64) \
    __attribute__((const, nothrow, simd("notinbranch"), visibility("hidden"))) \
    extern T name(SDFG_EACH_##operands(SDFG_PARAMETER, T)); \
    SDFG_VECTOR_FORM(name, b, in16, T, operands, spare) \
    SDFG_WIDE_FORMS(name, in32, in64, T, operands, spare)
#define sdfg_all_widths(name, T, operands, spare, ...) \
    SDFG_VECTOR_FORMS(name, T, operands, spare, __VA_ARGS__) SDFG_FORM(name, _scalar, #name, T, T, operands, spare)
//@ from_scalar
// Like sdfg_all_widths, for `name`_each, an inline function of one number that is used in each lane.
#define sdfg_from_scalar(name, T, ...) \
    SDFG_VECTOR_FORMS(name, T, v, 1, __VA_ARGS__) \
    __attribute__((visibility("hidden"), weak)) T name##_scalar(T a) __asm__(#name); \
    T name##_scalar(T a) { return name##_each(a); }
#define SDFG_IN_LANES(function, T, vector) ({ \
    union { SDFG_WIDEST(T) all; T at[sizeof vector / sizeof(T)]; } given = {vector}, results; \
    _Pragma("omp simd") for (int lane = 0; lane < sizeof vector / sizeof(T); lane++) results.at[lane] = function(given.at[lane]); \
    results.all; })

// Our own functions serve where GCC can call them from vector loops.
//@ rough_{exp|log} float64
#if defined(__FMA__) && defined(__ELF__) && !defined(__clang__)
#define sdfg_${op}_${t}_each sdfg_own_${c}_$t
__attribute__((noinline)) static SDFG_WIDEST($T) sdfg_${op}_${t}_widest(SDFG_WIDEST($T) a) {
    return SDFG_IN_LANES(sdfg_own_${c}_$t, $T, a);
}
sdfg_from_scalar(sdfg_${op}_$t, $T, $LANES)
#else
sdfg_from_libm(sdfg_${op}_$t, $T, $c$f, ($T a), (a))
#endif
//@ rough_{sin|cos} f
#if defined(__FMA__) && defined(__ELF__) && !defined(__clang__)
sdfg_from_libm(sdfg_far_$c$f, $T, $c$f, ($T a), (a))
SDFG_INLINE $T sdfg_${op}_${t}_each($T a) {
    return __builtin_fabs$f(a) > sdfg_widest_angle_$t ? sdfg_far_$c$f(a) : sdfg_own_${c}_$t(a);
}
__attribute__((noinline)) static SDFG_WIDEST($T) sdfg_lanewise_$c$f(SDFG_WIDEST($T) a) {
    #pragma GCC unroll 1
    for (int lane = 0; lane < sizeof a / sizeof($T); lane++) a[lane] = sdfg_${op}_${t}_each(a[lane]);
    return a;
}
__attribute__((noinline)) static SDFG_WIDEST($T) sdfg_${op}_${t}_widest(SDFG_WIDEST($T) a) {
    if (SDFG_ANY(a * a > sdfg_widest_angle_$t * sdfg_widest_angle_$t)) return sdfg_lanewise_$c$f(a);
    return SDFG_IN_LANES(sdfg_own_${c}_$t, $T, a);
}
sdfg_from_scalar(sdfg_${op}_$t, $T, $LANES)
#else
sdfg_from_libm(sdfg_${op}_$t, $T, $c$f, ($T a), (a))
#endif

// This one is short enough to stand in each loop that uses it.
//@ rough_exp float32
#if defined(__FMA__) || defined(__aarch64__)
#define sdfg_rough_exp_float32 sdfg_own_exp_float32
#else
sdfg_from_libm(sdfg_${op}_$t, $T, $c$f, ($T a), (a))
#endif

// The widest form in libmvec serves all widths. SDFG_LIBMVEC is 1 where it has exp, log and pow, and 2
// where it has the others too. Clang does not vectorise such calls, and takes libm's.
//@ rough_log float32
#if SDFG_LIBMVEC >= 1 && !defined(__clang__)
extern SDFG_WIDEST($T) sdfg_${op}_${t}_widest(SDFG_WIDEST($T)) __asm__(SDFG_PREFIX($LANES) "v_$c$f");
sdfg_all_widths(sdfg_${op}_$t, $T, v, 0.5, $LANES)
#else
sdfg_from_libm(sdfg_${op}_$t, $T, $c$f, ($T a), (a))
#endif
//@ rough_{exp2|expm1|log2|log10|log1p|cbrt|erf|tan|arcsin|arccos|arctan|sinh|cosh|tanh|arcsinh|arctanh} f
#if SDFG_LIBMVEC >= 2 && !defined(__clang__)
extern SDFG_WIDEST($T) sdfg_${op}_${t}_widest(SDFG_WIDEST($T)) __asm__(SDFG_PREFIX($LANES) "v_$c$f");
sdfg_all_widths(sdfg_${op}_$t, $T, v, 0.5, $LANES)
#else
sdfg_from_libm(sdfg_${op}_$t, $T, $c$f, ($T a), (a))
#endif
//@ rough_arccosh f
#if SDFG_LIBMVEC >= 2 && !defined(__clang__)
extern SDFG_WIDEST($T) sdfg_${op}_${t}_widest(SDFG_WIDEST($T)) __asm__(SDFG_PREFIX($LANES) "v_$c$f");
sdfg_all_widths(sdfg_${op}_$t, $T, v, 2, $LANES)
#else
sdfg_from_libm(sdfg_${op}_$t, $T, $c$f, ($T a), (a))
#endif
//@ rough_arctan2 f
#if SDFG_LIBMVEC >= 2 && !defined(__clang__)
extern SDFG_WIDEST($T) sdfg_${op}_${t}_widest(SDFG_WIDEST($T), SDFG_WIDEST($T)) __asm__(SDFG_PREFIX($LANES) "vv_$c$f");
sdfg_all_widths(sdfg_${op}_$t, $T, vv, 0.5, $LANES)
#else
sdfg_from_libm(sdfg_${op}_$t, $T, $c$f, ($T a, $T b), (a, b))
#endif
//@ rough_power f
#if SDFG_LIBMVEC >= 1 && !defined(__clang__)
extern SDFG_WIDEST($T) sdfg_vector_pow$f(SDFG_WIDEST($T), SDFG_WIDEST($T)) __asm__(SDFG_PREFIX($LANES) "vv_pow$f");
// Whole powers of ten should equal their decimal literals, which takes the closer rounding of libm.
__attribute__((noinline)) static SDFG_WIDEST($T) sdfg_decimal_pow$f(SDFG_WIDEST($T) a, SDFG_WIDEST($T) b) {
    SDFG_WIDEST($T) result = sdfg_vector_pow$f(a, b);
    for (int lane = 0; lane < sizeof a / sizeof($T); lane++)
        if (a[lane] == 10 && b[lane] == __builtin_rint(b[lane])) result[lane] = __builtin_pow(a[lane], b[lane]);
    return result;
}
SDFG_INLINE SDFG_WIDEST($T) sdfg_${op}_${t}_widest(SDFG_WIDEST($T) a, SDFG_WIDEST($T) b) {
    const $T rounder = ($T)0x1.8p$FRACTION;
    return SDFG_ANY((a == 10) & (b + rounder - rounder == b)) ? sdfg_decimal_pow$f(a, b) : sdfg_vector_pow$f(a, b);
}
sdfg_all_widths(sdfg_${op}_$t, $T, vv, 0.5, $LANES)
#else
sdfg_from_libm(sdfg_${op}_$t, $T, pow$f, ($T a, $T b), (a, b))
#endif
//@ exp c
// Without branches, so that loops over it can be vectorised. A large power is applied in two halves.
SDFG_INLINE $T sdfg_exp_$t($T a) {
    const int is_large = a.re > ($BITS == 128 ? 700 : 80), is_wild = (a.im - a.im != 0) & (SDFG_MATH(fabs$f)(a.re) == SDFG_INFINITY);
    const $R size = sdfg_exp_$r(is_large ? a.re / 2 : a.re), again = is_large ? size : 1;
    const $R re = size * sdfg_cos_$r(a.im) * again, im = size * sdfg_sin_$r(a.im) * again;
    return sdfg_make_$t(is_wild ? size : re, a.im == 0 ? a.im : is_wild & (size == 0) ? SDFG_MATH(copysign$f)(0, a.im) : im);
}
//@ sqrt|log|sin|cos|tan|arcsin|arccos|arctan|sinh|cosh|tanh|arcsinh|arccosh|arctanh c
sdfg_from_libm(sdfg_c${op}_$t, $R _Complex, c$c$f, ($R _Complex a), (a))
SDFG_INLINE $T sdfg_${op}_$t($T a) {
    union { $T parts; $R _Complex whole; } z = {a};
    z.whole = sdfg_c${op}_$t(z.whole);
    return z.parts;
}
//@ rough_power c
sdfg_from_libm(sdfg_cpower_$t, $R _Complex, cpow$f, ($R _Complex a, $R _Complex b), (a, b))
SDFG_INLINE $T sdfg_rough_power_$t($T a, $T b) {
    union { $T parts; $R _Complex whole; } z = {a}, w = {b};
    z.whole = sdfg_cpower_$t(z.whole, w.whole);
    return z.parts;
}
