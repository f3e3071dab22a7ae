// Depthwise convolution.
//
// A work-item makes WIDTH channels of a block of BLOCK_Y by BLOCK_X output pixels. The `count` work-items are
// numbered as [image][blocks_y][blocks_x][channels], so neighbours read neighbouring memory.
//
// Macros
//   BLOCK_Y, BLOCK_X
//   UNROLLED            whether taps, stride and dilation are macros too. Each input under the block is then loaded
//                       once, for all pixels that use it. Otherwise the block is one pixel
//   HAS_MULTIPLIER      whether `multiplier` output channels read each input channel
//   ZERO_POINT(image)   the stored value that stands for zero in an image. Defined only for a quantized input
//   HALF_ARITHMETIC     whether f16 is multiplied and added as it is, and not as f32
//   X_LANES, W_LANES    the types of WIDTH elements of x and of w, such as char4
// Arguments
//   x, x_pitch          the input, and the elements in one of its pixels
//   w                   the weights as [tap][channel]. Integer ones have had their zero points subtracted
//   channels            the vectors in an output pixel
//   inputs_x, outputs_x, blocks_x, taps_x, stride_x, dilation_x, before_x (the padding), and the same with _y

#if HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half Term;
#define X_TERM as_half
#define W_TERM as_half
#else
typedef Result Term;
#define X_TERM x_number
#define W_TERM w_number
#endif

// A lane of what LOAD gave. Mesa would take a union such as `x_vector` through memory at each tap.
#if WIDTH == 1
#define LANE(type, bits) AS_TYPE(type, bits)
#else
#define LANE(type, bits) \
    (lane == 0 ? AS_TYPE(type, bits).x : lane == 1 ? AS_TYPE(type, bits).y : \
     lane == 2 ? AS_TYPE(type, bits).z : AS_TYPE(type, bits).w)
#endif
#define AS_TYPE(type, bits) as_##type(bits)

// The terms of the input at a position, or zeros in the padding.
INLINE void load_pixel(PARAMETERS, uint image, uint at_y, uint at_x, uint channel, Term* terms) {
    const bool inside = (at_y < inputs_y) & (at_x < inputs_x);
    // Some pixel is read in any case: without branches, all loads can be in flight at once.
    const uint pixel =
        ((image * inputs_y + min(at_y, (uint)inputs_y - 1)) * inputs_x + min(at_x, (uint)inputs_x - 1)) * x_pitch;
#if HAS_MULTIPLIER
#define ELEMENT (inside ? x[pixel + quotient(channel + lane, multiplier)] : (x_stored)0)
#else
    x_bits bits = LOAD(x, pixel + channel);
#ifndef ZERO_POINT
    bits &= (x_bits)(inside ? ~0u : 0u);
#endif
#define ELEMENT LANE(X_LANES, bits)
#endif
#ifdef ZERO_POINT
    EACH_LANE terms[lane] = inside ? ELEMENT - (int)ZERO_POINT(image) : 0;
#else
    EACH_LANE terms[lane] = X_TERM((x_stored)ELEMENT);
#endif
}

// Adds one tap's weights, times a pixel's terms, to the sums of an output pixel.
INLINE void add_tap(PARAMETERS, uint tap, uint channel, const Term* terms, Term* sums) {
    const w_bits bits = LOAD(w, tap * VALUE(channels) * WIDTH + channel);
#ifdef ZERO_POINT
    EACH_LANE sums[lane] += mul24((int)terms[lane], (int)LANE(W_LANES, bits));
#else
    EACH_LANE sums[lane] = mad(terms[lane], W_TERM((w_stored)LANE(W_LANES, bits)), sums[lane]);
#endif
}

#define EACH_PIXEL UNROLL for (int i = 0; i < BLOCK_Y; i++) UNROLL for (int j = 0; j < BLOCK_X; j++)

KERNEL {
    if (get_global_id(0) >= count) return;
    uint image = get_global_id(0);
    const uint channel = pop_coordinate(&image, channels) * WIDTH;
    const uint first_x = pop_coordinate(&image, blocks_x) * BLOCK_X,
               first_y = pop_coordinate(&image, blocks_y) * BLOCK_Y;
    const int left = first_x * stride_x - before_x, top = first_y * stride_y - before_y;

    Term sums[BLOCK_Y][BLOCK_X][WIDTH], terms[WIDTH];
    EACH_PIXEL EACH_LANE sums[i][j][lane] = 0;
#if UNROLLED
    UNROLL for (int down = 0; down < (BLOCK_Y - 1) * stride_y + taps_y; down++) {
        UNROLL for (int across = 0; across < (BLOCK_X - 1) * stride_x + taps_x; across++) {
            load_pixel(ARGUMENTS, image, top + down, left + across, channel, terms);
            EACH_PIXEL {
                const uint tap_y = down - i * stride_y, tap_x = across - j * stride_x;
                if (tap_y < taps_y && tap_x < taps_x)
                    add_tap(ARGUMENTS, tap_y * taps_x + tap_x, channel, terms, sums[i][j]);
            }
        }
    }
#else
    for (int tap_y = 0; tap_y < taps_y; tap_y++) {
        for (int tap_x = 0; tap_x < taps_x; tap_x++) {
            load_pixel(ARGUMENTS, image, top + tap_y * dilation_y, left + tap_x * dilation_x, channel, terms);
            add_tap(ARGUMENTS, tap_y * taps_x + tap_x, channel, terms, sums[0][0]);
        }
    }
#endif

    // A compiler may decline to unroll a long epilogue. Then only this copy has to lie in memory, and not the sums.
    Result results[BLOCK_Y][BLOCK_X][WIDTH];
    EACH_PIXEL EACH_LANE results[i][j][lane] = sums[i][j][lane];

    // The epilogue's loads for the whole block go out before the first store.
#define INDEX(at_y, at_x) (((image * outputs_y + (at_y)) * outputs_x + (at_x)) * VALUE(channels) * WIDTH + channel)
    Fetched fetched[BLOCK_Y][BLOCK_X];
    EACH_PIXEL {
        const uint at_y = min(first_y + i, (uint)outputs_y - 1), at_x = min(first_x + j, (uint)outputs_x - 1);
        epilogue_fetch(ARGUMENTS, INDEX(at_y, at_x), &fetched[i][j]);
    }
    EACH_PIXEL if (first_y + i < outputs_y && first_x + j < outputs_x) {
        epilogue_finish(ARGUMENTS, INDEX(first_y + i, first_x + j), &fetched[i][j], results[i][j]);
    }
}
