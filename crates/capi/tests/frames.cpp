// From camera frames to inputs. It needs glibc, whose allocator it stands in front of.

#include <algorithm>
#include <cmath>

#include "inferrite.h"

#include "support.h"

using Bytes = std::vector<uint8_t>;

static thread_local size_t allocations;

extern "C" {
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) noexcept { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) noexcept { return allocations++, __libc_calloc(count, size); }
void *realloc(void *memory, size_t size) noexcept { return allocations++, __libc_realloc(memory, size); }
}

// The converter outlives its engine.
static InferriteStatus make(const std::string &file, InferriteConverterOptions options,
                            InferriteConverter **converter) {
    InferriteEngine *engine;
    SUCCEEDS(inferrite_engine_from_bytes(file.data(), file.size(), nullptr, &engine));
    const auto status = inferrite_converter_new(engine, 0, &options, converter);
    inferrite_engine_free(engine);
    return status;
}

static InferriteFrame frame_of(int format, size_t width, size_t height, const Bytes &bytes, size_t stride = 0) {
    return {format, 0, width, height, {{bytes.data(), bytes.size(), stride}}, {}};
}

template <typename T>
static std::vector<T> convert(const std::string &file, InferriteConverterOptions options, InferriteFrame frame,
                              InferritePlacement *placement = nullptr) {
    InferriteConverter *converter;
    InferriteInfo info;
    SUCCEEDS(make(file, options, &converter));
    SUCCEEDS(inferrite_converter_info(converter, &info));
    std::vector<T> values(inferrite_info_size(&info) / sizeof(T));
    const InferriteTensorMut tensor{info, values.data(), values.size() * sizeof(T)};

    const size_t at_first = allocations;
    SUCCEEDS(inferrite_converter_convert(converter, &frame, &tensor, nullptr));
    const size_t when_warm = allocations;
    SUCCEEDS(inferrite_converter_convert(converter, &frame, &tensor, placement));
    CHECK(when_warm > at_first && allocations == when_warm);
    inferrite_converter_free(converter);
    return values;
}

static const std::string ONE_PIXEL = echo_model({"image"}, INFERRITE_TYPE_U8, {1, 1, 1, 3});

static bool has_colour(const InferriteFrame &frame, const Bytes &expected) {
    InferriteConverterOptions options{};
    options.layout = "nhwc";
    const auto found = convert<uint8_t>(ONE_PIXEL, options, frame);
    return std::equal(found.begin(), found.end(), expected.begin(), [](int a, int b) { return std::abs(a - b) <= 1; });
}

static void each_format_gives_its_colour() {
    // The same colour in YUV, by BT.601's formula for the limited range.
    const Bytes orange{200, 100, 50};
    const uint8_t y = 123, u = 91, v = 175, pad = 0;
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_RGB, 1, 1, orange), orange));
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_BGR, 1, 2, {50, 100, 200, pad, 50, 100, 200}, 4), orange));
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_RGBA, 1, 1, {200, 100, 50, 0}), orange));
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_BGRA, 1, 1, {50, 100, 200, 0}), orange));
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_GREY, 2, 1, {10, 30}), {20, 20, 20}));
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_NV12, 2, 2, {y, y, pad, y, y, pad, u, v}, 3), orange));
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_NV21, 2, 2, {y, y, y, y, v, u}), orange));
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_I420, 2, 2, {y, y, y, y, u, v}), orange));
    CHECK(has_colour(frame_of(INFERRITE_PIXEL_FORMAT_YUYV, 2, 1, {y, u, y, v}), orange));

    const Bytes luma{y, y, y, y};
    auto apart = frame_of(INFERRITE_PIXEL_FORMAT_I420, 2, 2, luma, 2);
    apart.planes[1] = {&u, 1, 1};
    apart.planes[2] = {&v, 1, 1};
    CHECK(has_colour(apart, orange));
    apart.yuv = INFERRITE_YUV_BT601_FULL;
    CHECK(has_colour(apart, {189, 102, 57}));
    apart.yuv = INFERRITE_YUV_BT709_LIMITED;
    CHECK(has_colour(apart, {209, 107, 46}));
    apart.yuv = INFERRITE_YUV_BT709_FULL;
    CHECK(has_colour(apart, {197, 108, 54}));
}

static void a_region_is_letterboxed_and_points_map_back() {
    const auto file = echo_model({"image"}, INFERRITE_TYPE_U8, {1, 1, -1, -1});
    const InferriteInfo shape{INFERRITE_TYPE_U8, 4, {1, 1, 4, 2}};
    const uint8_t bars[] = {7, 7, 7};
    InferriteConverterOptions options{};
    options.resize = "letterbox";
    options.filter = "antialiased";
    options.bar_colour = bars;
    options.shape = &shape;
    const Bytes grey(100 * 50, 90);
    auto frame = frame_of(INFERRITE_PIXEL_FORMAT_GREY, 100, 50, grey);
    frame.region = {60, 10, 20, 20};
    InferritePlacement placement;
    CHECK(convert<uint8_t>(file, options, frame, &placement) == Bytes({7, 7, 90, 90, 90, 90, 7, 7}));
    CHECK(placement.input_width == 2 && placement.input_height == 4 && placement.target.top == 1);
    const auto point = inferrite_placement_to_frame(&placement, 0.5f, 3);
    CHECK(point.x == 65 && point.y == 30 && std::isnan(inferrite_placement_to_frame(nullptr, 0, 0).x));
}

static void scaling_comes_from_the_options_and_then_from_the_metadata() {
    using Floats = std::vector<float>;
    const auto plain = echo_model({"image"}, INFERRITE_TYPE_F32, {1, 3, 1, 1});
    const auto described = plain + property("Image.NominalPixelRange", "Normalized_1_1");
    const Bytes red{255, 0, 0};
    const auto frame = frame_of(INFERRITE_PIXEL_FORMAT_RGB, 1, 1, red);
    InferriteConverterOptions options{};
    options.layout = "nchw";
    CHECK(convert<float>(described, options, frame) == Floats({1, -1, -1}));

    InferriteConverter *converter;
    FAILS(make(plain, options, &converter), ARGUMENT, "set normalize");
    const auto damaged = plain + property("author", "Ultralytics") + property("names", "{0");
    options.normalize = "unit";
    FAILS(make(damaged, options, &converter), MODEL, "names");
    CHECK(convert<float>(described, options, frame) == Floats({1, 0, 0}));
    options.ignore_metadata = 1;
    options.channel_order = "bgr";
    CHECK(convert<float>(damaged, options, frame) == Floats({0, 0, 1}));

    const double mean[] = {10, 20, 55}, std[] = {2, 5, 100};
    options.mean = mean;
    options.std = std;
    FAILS(make(plain, options, &converter), ARGUMENT, "either normalize");
    options.normalize = nullptr;
    FAILS(make(plain, options, &converter), ARGUMENT, "mean_count");
    options.mean_count = 3;
    CHECK(convert<float>(plain, options, frame) == Floats({-5, -4, 2}));
    options.resize = "squash";
    FAILS(make(plain, options, &converter), ARGUMENT, "letterbox");
}

static void wrong_frames_and_tensors_are_refused() {
    InferriteConverter *converter;
    FAILS(make(model_of("Add"), {}, &converter), ARGUMENT, "picture");
    SUCCEEDS(make(echo_model({"image"}, INFERRITE_TYPE_U8, {1, 2, 2, 3}), {}, &converter));
    uint8_t pixels[12];
    InferriteTensorMut tensor{{INFERRITE_TYPE_U8, 4, {1, 2, 2, 3}}, pixels, sizeof pixels};
    const auto write = [&](InferriteFrame frame) {
        return inferrite_converter_convert(converter, &frame, &tensor, nullptr);
    };
    const Bytes bytes(6);
    const auto good = frame_of(INFERRITE_PIXEL_FORMAT_NV12, 2, 2, bytes);
    FAILS(inferrite_converter_convert(converter, nullptr, &tensor, nullptr), ARGUMENT, "frame is null");
    FAILS(write({}), TENSOR, "0 is no InferritePixelFormat");
    FAILS(write(frame_of(INFERRITE_PIXEL_FORMAT_NV12, 2, 4, bytes)), TENSOR, "takes 12 bytes");
    FAILS(write(frame_of(INFERRITE_PIXEL_FORMAT_RGB, 2, 1, bytes, 2)), TENSOR, "stride");
    FAILS(write(frame_of(INFERRITE_PIXEL_FORMAT_RGB, SIZE_MAX, 1, bytes)), TENSOR, "cannot be");
    const Bytes rgba(100 * 100 * 4);
    FAILS(write(frame_of(INFERRITE_PIXEL_FORMAT_RGB, 100, 100, rgba)), TENSOR, "30000 bytes, but there are 40000");
    SUCCEEDS(write(frame_of(INFERRITE_PIXEL_FORMAT_RGB, 100, 100, rgba, 300)));
    auto changed = good;
    changed.region = {1, 0, 2, 2};
    FAILS(write(changed), TENSOR, "region");
    changed.planes[0].data = nullptr;
    FAILS(write(changed), ARGUMENT, "data is null");

    struct {
        InferriteFrame known;
        size_t later;
    } newer{good, 0};
    SUCCEEDS(inferrite_converter_convert_sized(converter, &newer.known, sizeof newer, &tensor, nullptr));
    newer.later = 1;
    FAILS(inferrite_converter_convert_sized(converter, &newer.known, sizeof newer, &tensor, nullptr), ARGUMENT,
          "a field of InferriteFrame");

    tensor.info.dtype = INFERRITE_TYPE_I8;
    FAILS(write(good), TENSOR, "but the tensor is");
    inferrite_converter_free(converter);
}

static void a_size_from_the_file_keeps_to_the_limit_on_memory() {
    const auto file = echo_model({"image"}, INFERRITE_TYPE_F32, {1, 3, -1, -1}) + property("author", "Ultralytics") +
                      property("imgsz", "[8000, 8000]");
    InferriteOptions options{};
    options.max_memory = 10000000;
    InferriteEngine *engine;
    InferriteConverter *converter;
    SUCCEEDS(inferrite_engine_from_bytes(file.data(), file.size(), &options, &engine));
    FAILS(inferrite_converter_new(engine, 0, nullptr, &converter), LIMIT, "memory");
    inferrite_engine_free(engine);
}

int main() {
    each_format_gives_its_colour();
    a_region_is_letterboxed_and_points_map_back();
    scaling_comes_from_the_options_and_then_from_the_metadata();
    wrong_frames_and_tensors_are_refused();
    a_size_from_the_file_keeps_to_the_limit_on_memory();
}
