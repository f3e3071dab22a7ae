/* Finds objects in a photo with an SSD detector, and prints a line for each.
 *
 * The model ends in TFLite's detection post-processing, as SSD MobileNet v1 does. Its metadata, if it has any, says
 * how pixels are scaled and what the classes are called. The photo is a binary PPM file of any size. Every tensor gets
 * its memory before the first run, as it would ahead of a camera's loop. */

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <inferrite.h>

/* The model's outputs, all of floats: [1, n, 4], [1, n], [1, n] and [1]. */
enum { BOXES, CLASSES, SCORES, COUNT, OUTPUTS };

enum { CHANNELS = 3, MAX_SIDE = 16384, MAX_CLASSES = 1000000 };
static const float MIN_SCORE = 0.5f;

static void require(bool condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "error: %s\n", message);
        exit(1);
    }
}

static void check(InferriteStatus status) {
    require(status == INFERRITE_STATUS_OK, inferrite_last_error());
}

static void *allocate(size_t size) {
    void *memory = malloc(size);
    require(memory != NULL, "out of memory");
    return memory;
}

/* The caller frees the frame's one plane. */
static InferriteFrame read_ppm(const char *path) {
    FILE *file = fopen(path, "rb");
    require(file != NULL, "cannot open the photo");
    InferriteFrame frame = {.format = INFERRITE_PIXEL_FORMAT_RGB};
    int brightest;
    int fields = fscanf(file, "P6 %5zu %5zu %3d%*c", &frame.width, &frame.height, &brightest);
    require(fields == 3 && brightest == 255, "the photo must be an 8-bit binary PPM file without comments");
    require(frame.width > 0 && frame.width <= MAX_SIDE && frame.height > 0 && frame.height <= MAX_SIDE,
            "the photo is empty or too large");
    size_t stride = frame.width * CHANNELS, size = frame.height * stride;
    void *pixels = allocate(size);
    require(fread(pixels, 1, size, file) == size, "the photo is cut short");
    fclose(file);
    frame.planes[0] = (InferritePlane){pixels, size, stride};
    return frame;
}

static InferriteTensorMut allocate_tensor(InferriteInfo info) {
    size_t size = inferrite_info_size(&info);
    require(size > 0, "the model must fix the shapes of its outputs");
    return (InferriteTensorMut){info, allocate(size), size};
}

static void report_absent_backends(const InferriteEngine *engine) {
    for (size_t i = 0; i < inferrite_engine_backend_count(engine); i++) {
        InferriteBackend backend;
        check(inferrite_engine_backend(engine, i, &backend));
        if (backend.why_absent) fprintf(stderr, "running without %s: %s\n", backend.name, backend.why_absent);
    }
}

/* A label comes from the model's file, so its control characters are kept from the terminal. */
static void print_label(const char *label) {
    printf(" (");
    for (; *label; label++) putchar(iscntrl((unsigned char)*label) ? '?' : *label);
    printf(")");
}

static void print_objects(const InferriteTensorMut outputs[OUTPUTS], const InferriteMetadata *metadata,
                          const InferritePlacement *placement) {
    const float *boxes = outputs[BOXES].data, *classes = outputs[CLASSES].data, *scores = outputs[SCORES].data;
    float found = *(const float *)outputs[COUNT].data;
    size_t room = outputs[SCORES].size / sizeof(float);
    float width = (float)placement->input_width, height = (float)placement->input_height;
    for (size_t i = 0; i < room && i < found; i++) {
        if (scores[i] < MIN_SCORE) continue;
        /* Top, left, bottom and right, as fractions of the input. */
        const float *box = &boxes[4 * i];
        InferritePoint from = inferrite_placement_to_frame(placement, box[1] * width, box[0] * height);
        InferritePoint to = inferrite_placement_to_frame(placement, box[3] * width, box[2] * height);
        require(classes[i] >= 0 && classes[i] < MAX_CLASSES, "the second output must be class numbers");
        size_t class_number = (size_t)(classes[i] + 0.5f);
        const char *label = inferrite_metadata_label(metadata, CLASSES, class_number);
        printf("class %zu", class_number);
        if (label) print_label(label);
        printf(", score %.2f, from (%.0f, %.0f) to (%.0f, %.0f)\n", scores[i], from.x, from.y, to.x, to.y);
    }
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4) {
        fprintf(stderr, "usage: %s MODEL PHOTO.ppm [BACKENDS]\n", argv[0]);
        return 2;
    }
    /* By default, the GPU where there is one, and otherwise the CPU. */
    InferriteOptions options = {.backends = argc > 3 ? argv[3] : "opencl,simd,reference"};
    InferriteEngine *engine;
    InferriteRunner *runner;
    check(inferrite_engine_open(argv[1], &options, &engine));
    check(inferrite_runner_new(engine, &runner));
    report_absent_backends(engine);

    InferriteMetadata *metadata;
    InferriteConverter *converter;
    InferriteInfo info;
    check(inferrite_metadata_read(engine, &metadata));
    check(inferrite_converter_new(engine, 0, NULL, &converter));
    check(inferrite_converter_info(converter, &info));
    InferriteTensorMut pixels = allocate_tensor(info);

    InferriteTensorMut outputs[OUTPUTS];
    require(inferrite_engine_output_count(engine) == OUTPUTS, "the model must have four outputs");
    for (size_t i = 0; i < OUTPUTS; i++) {
        InferritePort port;
        check(inferrite_engine_output(engine, i, &port));
        require(port.info.dtype == INFERRITE_TYPE_F32, "the model must give floats");
        outputs[i] = allocate_tensor(port.info);
    }
    require(outputs[BOXES].size == 4 * outputs[SCORES].size && outputs[CLASSES].size == outputs[SCORES].size,
            "the outputs must be the boxes, classes, scores and their count, in that order");

    /* A camera's program would repeat these lines for each frame. */
    InferriteFrame frame = read_ppm(argv[2]);
    InferritePlacement placement;
    check(inferrite_converter_convert(converter, &frame, &pixels, &placement));
    InferriteTensor input = {pixels.info, pixels.data, pixels.size};
    check(inferrite_runner_run_into(runner, &input, 1, outputs, OUTPUTS));
    print_objects(outputs, metadata, &placement);
    free((void *)frame.planes[0].data);

    for (size_t i = 0; i < OUTPUTS; i++) free(outputs[i].data);
    free(pixels.data);
    inferrite_converter_free(converter);
    inferrite_metadata_free(metadata);
    inferrite_runner_free(runner);
    inferrite_engine_free(engine);
    return 0;
}
