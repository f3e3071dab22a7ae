// Pooling of channels-last images.
//
// Each of `count` work-items makes WIDTH channels of one output pixel, in the output's order. It visits only the
// taps that lie inside the image.
//
// Macros
//   MAXIMUM         whether the greatest element is wanted, and not the mean
//   SQUARES         whether the root of the mean of the squares is wanted
//   IDENTITY        the result for no elements
// Arguments
//   x, channels     the input, and the vectors in a pixel
//   count_padding   whether a mean counts the taps in the padding
//   inputs_x, outputs_x, taps_x, stride_x, dilation_x, before_x and after_x (the padding), and the same with _y

// The number of taps that lie before a position, counted from the window's origin.
INLINE int taps_before(int position, Divisor dilation, int taps) {
    return min((int)quotient(max(position, 0) + VALUE(dilation) - 1, dilation), taps);
}

KERNEL {
    if (get_global_id(0) >= count) return;
    uint image = get_global_id(0);
    const uint channel = pop_coordinate(&image, channels);
    const int left = pop_coordinate(&image, outputs_x) * stride_x - before_x,
              top = pop_coordinate(&image, outputs_y) * stride_y - before_y;
    const int first_x = taps_before(-left, dilation_x, taps_x),
              end_x = taps_before(inputs_x - left, dilation_x, taps_x);
    const int first_y = taps_before(-top, dilation_y, taps_y),
              end_y = taps_before(inputs_y - top, dilation_y, taps_y);

    Result results[WIDTH];
    EACH_LANE results[lane] = IDENTITY;
    for (int tap_y = first_y; tap_y < end_y; tap_y++) {
        const uint row = image * inputs_y + top + tap_y * VALUE(dilation_y);
        for (int tap_x = first_x; tap_x < end_x; tap_x++) {
            x_vector elements;
            elements.bits =
                LOAD(x, ((row * inputs_x + left + tap_x * VALUE(dilation_x)) * VALUE(channels) + channel) * WIDTH);
            EACH_LANE {
                const Result element = x_number(elements.lanes[lane]);
                results[lane] = MAXIMUM ? GREATEST(results[lane], element)
                                        : results[lane] + (SQUARES ? element * element : element);
            }
        }
    }
#if !MAXIMUM
    const float inside = (float)(end_x - first_x) * (end_y - first_y);
    const float padded = (float)taps_before(inputs_x + after_x - left, dilation_x, taps_x)
        * taps_before(inputs_y + after_y - top, dilation_y, taps_y);
    EACH_LANE {
        const float mean = divide(results[lane], fmax(count_padding ? padded : inside, 1.0f));
        results[lane] = SQUARES ? sqrt(mean) : mean;
    }
#endif
    RUN_EPILOGUE(get_global_id(0) * WIDTH, results);
}
