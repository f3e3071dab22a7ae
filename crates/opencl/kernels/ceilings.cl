// Measures a device's memory or its arithmetic. Each of `count` work-items reads x[i] and writes y[i].
//
// Macros
//   CHAINS   zero for a plain copy. Otherwise the number of independent sums, each of which is multiplied and added
//            `rounds` times without touching memory

KERNEL {
    const uint index = get_global_id(0);
    if (index >= count) return;
    float4 value = x[index];
#if CHAINS
    float4 chains[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) chains[i] = value + (float)i;
    for (int round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) chains[i] = mad(chains[i], value.x, 1.0f);
    }
    UNROLL for (int i = 0; i < CHAINS; i++) value += chains[i];
#endif
    y[index] = value;
}
