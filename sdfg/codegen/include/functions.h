// Real functions, as corrections to the platform's `sdfg_rough_NAME`. helpers.py explains the form of this file.
//
// The rough functions err by a few units in the last place, even where the true result is a representable number. The
// corrections can be vectorised, and are made of IEEE operations, which give the same bits at any width.

//@ log|log2|log1p|exp|exp2|expm1|sin|cos|tan|arcsin|arccos|arctan|sinh|arcsinh|arccosh|arctanh f
#define sdfg_${op}_$t sdfg_rough_${op}_$t
//@ tanh|erf f
SDFG_INLINE $T sdfg_${op}_$t($T a) { return sdfg_minimum_$t(1, sdfg_maximum_$t(-1, sdfg_rough_${op}_$t(a))); }
//@ cosh f
SDFG_INLINE $T sdfg_cosh_$t($T a) { return sdfg_maximum_$t(1, sdfg_rough_cosh_$t(a)); }
//@ arctan2 f
SDFG_INLINE $T sdfg_arctan2_$t($T a, $T b) {
    $T rough = sdfg_rough_arctan2_$t(a, b), diagonal = b > 0 ? ($T)0.7853981633974483 : ($T)2.356194490192345;
    return (SDFG_MATH(fabs$f)(a) == SDFG_MATH(fabs$f)(b)) & (a != 0) ? SDFG_MATH(copysign$f)(diagonal, a) : rough;
}
//@ power f
// The front end writes these small exponents out in the same way when they are constants.
SDFG_INLINE $T sdfg_power_$t($T a, $T b) {
    $T rough = sdfg_rough_power_$t(a, b), square = sdfg_unfused(a * a);
    if (b == ($T)0.5) return a == -SDFG_INFINITY ? -a : SDFG_MATH(sqrt$f)(a) + 0;
    if (b == -1) return 1 / a;
    $T factor = b == 4 ? square : b == 3 ? a : 1;
    return (b == 2) | (b == 3) | (b == 4) ? sdfg_unfused(square * factor) : rough;
}

//@ encoding f
SDFG_INLINE $U sdfg_encoding_$t($T a) { union { $T value; $U bits; } v; v.value = a; return v.bits; }
//@ encoded f
SDFG_INLINE $T sdfg_encoded_$t($U bits) { union { $T value; $U bits; } v; v.bits = bits; return v.value; }
//@ split f
// The m between sqrt(1/2) and sqrt(2), and the k, for which a positive number is 2**k * m.
SDFG_INLINE $T sdfg_split_$t($T a, $T *k) {
    const $T unit = ($T)0x1p$FRACTION;
    const $U one = sdfg_encoding_$t(1), root = sdfg_encoding_$t(($T)0.7071067811865476);
    int tiny = a < ($T)0x1p-100;
    $U bits = sdfg_encoding_$t(a * (tiny ? ($T)0x1p60 : 1)) + (one - root);
    *k = sdfg_encoded_$t(sdfg_encoding_$t(unit) | bits >> $FRACTION) - (unit + (one >> $FRACTION) + (tiny ? ($T)60 : 0));
    return sdfg_encoded_$t((bits & ((($U)1 << $FRACTION) - 1)) + root);
}
//@ log10 f
// The rough logarithm of a number near 1 is small, and so is its error.
SDFG_INLINE $T sdfg_log10_$t($T a) {
    const $T high = ($T)0x1.344p-2, low = ($T)4.605038981195214e-06;  // log10(2), in two parts
    $T k, m = sdfg_split_$t(a, &k);
    return k * high + (k * low + sdfg_rough_log10_$t((a > 0) & (a < SDFG_INFINITY) ? m : a));
}
//@ cbrt f
// The rough root is cut to so few digits that its cube is exact, and a series in the cube's error restores the rest.
SDFG_INLINE $T sdfg_cbrt_$t($T a) {
    const int cut = $FRACTION + 1 - ($FRACTION + 1) / 3;
    $T rough = sdfg_rough_cbrt_$t(a), scale = SDFG_MATH(fabs$f)(a) < 1 ? ($T)0x1p20 : ($T)0x1p-20;
    $T root = sdfg_encoded_$t((sdfg_encoding_$t(rough) + (($U)1 << (cut - 1))) >> cut << cut), scaled = root * scale;
    $T cube = scaled * scaled * scaled, d = (a * (scale * scale * scale) - cube) / cube;
    $T better = root + root * d * (($T)(1.0 / 3) - d * (($T)(1.0 / 9) - d * ($T)(5.0 / 81)));
    return better == better ? better : rough;
}
//@ hypot f
// The root of the sum of squares, scaled to stay in range, then a step of Newton's method on the exact residual.
SDFG_INLINE $T sdfg_hypot_$t($T a, $T b) {
    const $T limit = ($T)($BITS == 64 ? 0x1p400 : 0x1p40), far = ($T)($BITS == 64 ? 0x1p700 : 0x1p100);
    a = SDFG_MATH(fabs$f)(a), b = SDFG_MATH(fabs$f)(b);
    $T x = a > b ? a : b, y = a > b ? b : a;
    $T scale = x > limit ? 1 / far : x < 1 / limit ? far : 1, back = x > limit ? far : x < 1 / limit ? 1 / far : 1;
    x *= scale, y *= scale;
    $T xx = x * x, root = SDFG_MATH(sqrt$f)(SDFG_MATH(fma$f)(y, y, xx)), square = root * root;
    $T residual = SDFG_MATH(fma$f)(y, y, xx - square) + (SDFG_MATH(fma$f)(x, x, -xx) - SDFG_MATH(fma$f)(root, root, -square));
    // Negating the encoding negates the exponent, which gives 1 / (2 * root) to within 7%.
    $T slope = sdfg_encoded_$t(sdfg_encoding_$t(1) + sdfg_encoding_$t(($T)0.47) - sdfg_encoding_$t(root));
    $T result = SDFG_MATH(fma$f)(residual, slope, root) * back;
    return (a == SDFG_INFINITY) | (b == SDFG_INFINITY) ? SDFG_INFINITY : result;
}
