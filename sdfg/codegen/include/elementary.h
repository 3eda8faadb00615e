// exp, log, sin and cos, without branches. They need a fused multiply-add.
// helpers.py explains the form of this file.
//
// libmvec's forms of these err by up to three units in the last place, so that sin(3 * pi / 2) is not -1 and
// log(100) / log(10) is not 2.

//@ polynomial f
// The even and the odd terms are two chains, which run side by side.
SDFG_INLINE $T sdfg_polynomial_$t(const $T *terms, int count, $T x) {
    $T square = x * x, sums[2];
    sums[count % 2] = terms[count - 2], sums[1 - count % 2] = terms[count - 1];
    #pragma GCC unroll 16
    for (int at = count - 3; at >= 0; at--) sums[at % 2] = __builtin_fma$f(sums[at % 2], square, terms[at]);
    return __builtin_fma$f(sums[1], x, sums[0]);
}
//@ series
#define sdfg_series(polynomial, terms, x) polynomial(terms, sizeof terms / sizeof *terms, x)
//@ own_exp float64
// With a = k * log(2) + r, the result is 2**k * (1 + r + r**2 * P(r)).
SDFG_INLINE double sdfg_own_exp_float64(double a) {
    const double rounder = 0x1.8p52, *ln2 = sdfg_ln2_float64;
    // All results beyond 746 are 0 or infinite. Those that are 0 are not computed, as underflow can be slow.
    double x = __builtin_fabs(a) > 746 ? (a > 0 ? 746 : 0) : a;
    double shifted = __builtin_fma(x, 1.4426950408889634, rounder), k = shifted - rounder;
    double high = __builtin_fma(-k, ln2[0], x), low = -k * ln2[1], r = high + low, sum = 1 + high;
    double rest = __builtin_fma(r * r, sdfg_series(sdfg_polynomial_float64, sdfg_exp_terms_float64, r), low);
    double near_one = sum + (((1 - sum) + high) + rest);
    // 2**k may be out of range, so it is applied in two halves.
    uint64_t biased = sdfg_encoding_float64(shifted) + 2 * 1023, half = biased >> 1;
    double result = near_one * sdfg_encoded_float64(half << 52) * sdfg_encoded_float64((biased - half) << 52);
    return a < -746 ? 0 : result;
}
//@ own_exp float32
// The same, without carrying the rounding errors along.
SDFG_INLINE float sdfg_own_exp_float32(float a) {
    const float rounder = 0x1.8p23f, *ln2 = sdfg_ln2_float32, *terms = sdfg_exp_terms_float32;
    uint32_t kept = -(uint32_t)!(a < -104);
    float x = sdfg_encoded_float32(sdfg_encoding_float32(89 < a ? 89 : a) & kept);
    float shifted = __builtin_fmaf(x, 1.442695f, rounder), k = shifted - rounder;
    float r = __builtin_fmaf(-k, ln2[1], __builtin_fmaf(-k, ln2[0], x)), rest = terms[4];
    #pragma GCC unroll 4
    for (int at = 3; at >= 0; at--) rest = __builtin_fmaf(rest, r, terms[at]);
    float near_one = __builtin_fmaf(__builtin_fmaf(rest, r, 1), r, 1);
    uint32_t biased = sdfg_encoding_float32(shifted) + 2 * 127, half = biased >> 1;
    return near_one * sdfg_encoded_float32(half << 23) * sdfg_encoded_float32((biased - half) << 23 & kept);
}
//@ own_log float64
// With a = 2**k * (1 + f) and u = f / (1 + f / 2), the result is k * log(2) + u + u**3 * P(u**2).
SDFG_INLINE double sdfg_own_log_float64(double a) {
    const double *ln2 = sdfg_ln2_float64;
    double k, f = sdfg_split_float64(a, &k) - 1, half = f / 2, inverse = 1 / (1 + half), u = f * inverse, z = u * u;
    double missed = __builtin_fma(-u, half, f - u) * inverse, sum = __builtin_fma(k, ln2[0], u);
    double rest = __builtin_fma(u * z, sdfg_series(sdfg_polynomial_float64, sdfg_log_terms_float64, z), missed);
    double result = sum + ((__builtin_fma(k, ln2[0], -sum) + u) + __builtin_fma(k, ln2[1], rest));
    double special = a == 0 ? -SDFG_INFINITY : a < 0 ? SDFG_NAN : a;
    return (a > 0) & (a < SDFG_INFINITY) ? result : special;
}
//@ waves float64
// The sine and cosine of a - n * pi / 2, which is r + low.
SDFG_INLINE void sdfg_waves_float64(double a, double n, double *sine, double *cosine) {
    const double *half_pi = sdfg_half_pi_float64;
    double first = __builtin_fma(-n, half_pi[0], a), second = n * half_pi[1], r = first - second, z = r * r;
    double low = __builtin_fma(-n, half_pi[2], ((first - r) - second) - __builtin_fma(n, half_pi[1], -second));
    double half = r / 2, head = __builtin_fma(-half, r, 1), tail = __builtin_fma(-r, low, __builtin_fma(-half, r, 1 - head));
    *cosine = head + __builtin_fma(z * z, sdfg_series(sdfg_polynomial_float64, sdfg_cos_terms_float64, z), tail);
    *sine = r + __builtin_fma(r * z, sdfg_series(sdfg_polynomial_float64, sdfg_sin_terms_float64, z), low * head);
}
//@ waves float32
// Here speed counts for more, and rounding errors are not carried along.
SDFG_INLINE void sdfg_waves_float32(float a, float n, float *sine, float *cosine) {
    const float *half_pi = sdfg_half_pi_float32;
    float r = __builtin_fmaf(-n, half_pi[2], __builtin_fmaf(-n, half_pi[1], __builtin_fmaf(-n, half_pi[0], a))), z = r * r;
    *cosine = __builtin_fmaf(z, __builtin_fmaf(z, sdfg_series(sdfg_polynomial_float32, sdfg_cos_terms_float32, z), -0.5f), 1);
    *sine = __builtin_fmaf(r * z, sdfg_series(sdfg_polynomial_float32, sdfg_sin_terms_float32, z), r);
}
//@ wave f
// sin(a + quarters * pi / 2), for |a| up to sdfg_widest_angle.
SDFG_INLINE $T sdfg_wave_$t($T a, int quarters) {
    const $T rounder = ($T)0x1.8p$FRACTION;
    $T shifted = __builtin_fma$f(a, ($T)0.6366197723675814, rounder), sine, cosine;
    sdfg_waves_$t(a, shifted - rounder, &sine, &cosine);
    $U quadrant = sdfg_encoding_$t(shifted) + quarters;
    $T result = sdfg_encoded_$t(sdfg_encoding_$t(quadrant & 1 ? cosine : sine) ^ quadrant >> 1 << ($BITS - 1));
    return (quarters == 0) & (a == 0) ? a : result;
}
//@ widest_angle f
static const $T sdfg_widest_angle_$t = $BITS == 64 ? 0x1p30 : 0x1p17;
//@ own_sin f
SDFG_INLINE $T sdfg_own_sin_$t($T a) { return sdfg_wave_$t(a, 0); }
//@ own_cos f
SDFG_INLINE $T sdfg_own_cos_$t($T a) { return sdfg_wave_$t(a, 1); }

// The rest is the output of scripts/coefficients.
//@ exp_terms float64
static const $T sdfg_exp_terms_$t[] = {
    0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326141, 0.0013888888888883752, 0.00019841269874800493,
    2.4801587325533363e-05, 2.7557255425746435e-06, 2.7557273661348637e-07, 2.510520637395701e-08,
    2.0914679376583935e-09};
//@ exp_terms float32
static const $T sdfg_exp_terms_$t[] = {
    0.5f, 0.16666578f, 0.041666556f, 0.008363173f, 0.0013926176f};
//@ log_terms float64
static const $T sdfg_log_terms_$t[] = {
    0.08333333333333337, 0.012499999999968595, 0.002232142861404335, 0.0004340275612264664, 8.8783638306942e-05,
    1.8715480469428762e-05, 4.460586451734438e-06};
//@ sin_terms float64
static const $T sdfg_sin_terms_$t[] = {
    -0.16666666666666666, 0.008333333333333331, -0.0001984126984126402, 2.7557319218542833e-06, -2.5052105961377e-08,
    1.605848950955874e-10, -7.584263996034166e-13};
//@ cos_terms float64
static const $T sdfg_cos_terms_$t[] = {
    0.041666666666666664, -0.001388888888888707, 2.4801587298282115e-05, -2.755731702592346e-07, 2.0876096058995368e-09,
    -1.1379086634729478e-11};
//@ half_pi float64
static const $T sdfg_half_pi_$t[] = {
    1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33};
//@ sin_terms float32
static const $T sdfg_sin_terms_$t[] = {
    -0.16666667f, 0.008333332f, -0.0001983999f, 2.7237577e-06f};
//@ cos_terms float32
static const $T sdfg_cos_terms_$t[] = {
    0.041666664f, -0.0013888255f, 2.453775e-05f};
//@ half_pi float32
static const $T sdfg_half_pi_$t[] = {
    1.5707964f, -4.371139e-08f, -1.7151245e-15f};
//@ ln2 float64
static const $T sdfg_ln2_$t[] = {
    0.6931471805592082, 7.371002565167799e-13};
//@ ln2 float32
static const $T sdfg_ln2_$t[] = {
    0.6931472f, -1.9046542e-09f};
