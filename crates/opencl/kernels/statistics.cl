// What a reduction can compute from elements of the type `Number`. `reduce.cl` and `softmax_parts.cl` include
// this.
//
// Each statistic has a type `Partial` for what is known of some elements, and three functions:
//
//   empty_partial()   that of no elements
//   partial_of(x)     that of one element
//   merge(a, b)       that of the elements of both, which may come in any order
//
// One of the macros POSITION, EXPONENTIALS, MOMENTS and RANGE selects a statistic. Without any, it is a plain sum,
// product or extreme. The comment on each names the macros that it expects.
//
// A Partial with several fields is a vector, not a struct, because it is returned and assigned to array elements:
// see `prelude.cl`.

#if defined(POSITION)

// An extreme and its index, which is negative for no elements. NaN wins over any number. Otherwise the operator
// BEATS compares the numbers, and if they are equal, TIE compares the indices. FLOAT_NUMBERS says whether Number
// is float. x holds the extreme's bits, and y the index.
#if FLOAT_NUMBERS
typedef int2 Partial;
#define BITS_OF(number) as_int(number)
#define EXTREME_OF(partial) as_float((partial).x)
#else
typedef long2 Partial;
#define BITS_OF(number) as_long(number)
#define EXTREME_OF(partial) ((Number)(partial).x)
#endif
#define INDEX_OF(partial) ((partial).y)

INLINE Partial empty_partial() { return (Partial)(0, -1); }
INLINE Partial partial_of(Number x) { return (Partial)(BITS_OF(x), 0); }
INLINE Partial merge(Partial a, Partial b) {
    const Number a_value = EXTREME_OF(a), b_value = EXTREME_OF(b);
    const int a_index = INDEX_OF(a), b_index = INDEX_OF(b);
    const bool a_nan = a_value != a_value, b_nan = b_value != b_value;
    const bool wins = a_nan != b_nan ? a_nan
                    : a_nan || a_value == b_value ? a_index TIE b_index
                    : a_value BEATS b_value;
    return b_index < 0 || (a_index >= 0 && wins) ? a : b;
}

#elif defined(EXPONENTIALS)

// x is the greatest element, and y the sum of exp(beta * (element - greatest)). The argument `beta` is the
// magnitude of a softmax's factor, and SIGNED applies its sign. In `merge`, multiplying by zero passes a NaN on.
typedef float2 Partial;
INLINE Partial empty_partial() { return (Partial)(-INFINITY, 0.0f); }
#define partial_of(x) ((Partial)(SIGNED(x), (x) == SIGNED(INFINITY) ? NAN : 1.0f))
#define merge(a, b) merge_exponentials(a, b, beta)
INLINE Partial merge_exponentials(Partial a, Partial b, float beta) {
    const Partial high = a.x > b.x ? a : b, low = a.x > b.x ? b : a;
    return (Partial)(
        high.x, low.x == -INFINITY ? high.y + 0.0f * low.y : mad(low.y, exp(beta * (low.x - high.x)), high.y));
}

#elif defined(MOMENTS)

// x is the mean, y the sum of squared distances from it, and z the count. The count only weights the means, so it is
// a float, and may round. In `partial_of`, x - x is zero, or NaN if the element is not finite.
typedef float4 Partial;
INLINE Partial empty_partial() { return 0.0f; }
INLINE Partial partial_of(float x) { return (Partial)(x, x - x, 1.0f, 0.0f); }
INLINE Partial merge(Partial a, Partial b) {
    const float count = a.z + b.z, distance = b.x - a.x, share = b.z / count;
    const Partial both =
        (Partial)(mad(distance, share, a.x), mad(distance * a.z, distance * share, a.y + b.y), count, 0.0f);
    return a.z == 0.0f ? b : b.z == 0.0f ? a : both;
}

#elif defined(RANGE)

// x is the least of the elements and zero, and y the greatest.
typedef float2 Partial;
INLINE Partial empty_partial() { return 0.0f; }
INLINE Partial partial_of(float x) { return x; }
INLINE Partial merge(Partial a, Partial b) { return (Partial)(fmin(a.x, b.x), fmax(a.y, b.y)); }

#else

// One number: TERM(x) of each element, combined by MERGE(a, b), starting from IDENTITY.
typedef Number Partial;
#define empty_partial() ((Partial)(IDENTITY))
INLINE Partial partial_of(Number x) { return TERM(x); }
INLINE Partial merge(Partial a, Partial b) { return MERGE(a, b); }

#endif

