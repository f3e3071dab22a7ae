// Copies the `count` vectors of x to the places y_at(i) of a larger tensor.

KERNEL {
    const uint index = get_global_id(0);
    if (index < count) y[y_at(index)] = x[index];
}
