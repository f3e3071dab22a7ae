// What a reduction can compute from Numbers. Each has a Partial result that `lift` makes from one element and
// `merge` from two others, in any order, and one for no elements at all.

#if defined(POSITION)

// The index of the extreme: NaN first, then by BEATS, then by TIE on the indices.
typedef struct { Number value; int index; } Partial;
INLINE Partial nothing() { return (Partial){0, -1}; }
INLINE Partial lift(Number x) { return (Partial){x, 0}; }
INLINE Partial merge(Partial a, Partial b) {
    const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
    const bool wins = a_nan != b_nan ? a_nan : a_nan || a.value == b.value ? a.index TIE b.index : a.value BEATS b.value;
    return b.index < 0 || (a.index >= 0 && wins) ? a : b;
}

#elif defined(EXPONENTIALS)

// The greatest element, and the sum of exp(beta * (x - greatest)). The host has folded beta's sign into SIGNED.
typedef float2 Partial;
INLINE Partial nothing() { return (Partial)(-INFINITY, 0.0f); }
#define lift(x) ((Partial)(SIGNED(x), (x) == SIGNED(INFINITY) ? NAN : 1.0f))
#define merge(a, b) merge_exponentials(a, b, beta)
INLINE Partial merge_exponentials(Partial a, Partial b, float beta) {
    const Partial high = a.x > b.x ? a : b, low = a.x > b.x ? b : a;
    return (Partial)(high.x, low.x == -INFINITY ? high.y + 0.0f * low.y : mad(low.y, exp(beta * (low.x - high.x)), high.y));
}

#elif defined(MOMENTS)

// The mean, the sum of squared distances from it, and the count.
typedef float4 Partial;
INLINE Partial nothing() { return 0.0f; }
INLINE Partial lift(float x) { return (Partial)(x, x - x, 1.0f, 0.0f); }
INLINE Partial merge(Partial a, Partial b) {
    const float count = a.z + b.z, distance = b.x - a.x, share = b.z / count;
    const Partial both = (Partial)(mad(distance, share, a.x), mad(distance * a.z, distance * share, a.y + b.y), count, 0.0f);
    return a.z == 0.0f ? b : b.z == 0.0f ? a : both;
}

#elif defined(RANGE)

// The least and the greatest of the elements and zero.
typedef float2 Partial;
INLINE Partial nothing() { return 0.0f; }
INLINE Partial lift(float x) { return x; }
INLINE Partial merge(Partial a, Partial b) { return (Partial)(fmin(a.x, b.x), fmax(a.y, b.y)); }

#else

// One number: TERM(x) of each element, combined by MERGE(a, b), starting from IDENTITY.
typedef Number Partial;
#define nothing() ((Partial)(IDENTITY))
INLINE Partial lift(Number x) { return TERM(x); }
INLINE Partial merge(Partial a, Partial b) { return MERGE(a, b); }

#endif

