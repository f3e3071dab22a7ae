// Copies one part of a concatenation into the output. There is no epilogue.
//
// Each of `count` work-items copies one vector, from x[i] to y[y_at(i)].

KERNEL {
    const uint index = get_global_id(0);
    if (index < count) y[y_at(index)] = x[index];
}
