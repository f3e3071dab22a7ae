// The C API from C++. It leaves its model in the file that its argument names.

#include <cstddef>
#include <filesystem>
#include <fstream>

#include "inferrite.h"

#include "support.h"

static const float X[4] = {1, 2, 3, 4};
static const InferriteInfo INFO{INFERRITE_TYPE_F32, 2, {2, 2}};
static const InferriteTensor INPUT{INFO, X, sizeof X};

static float last_value(const InferriteTensor &tensor) { return static_cast<const float *>(tensor.data)[3]; }

static void each_fault_in_loading_has_its_status(const char *path) {
    InferriteEngine *engine;
    FAILS(inferrite_engine_open("absent.onnx", nullptr, &engine), IO, "absent.onnx");
    CHECK(engine == nullptr);
    FAILS(inferrite_engine_open(nullptr, nullptr, &engine), ARGUMENT, "path is null");

    auto load = [&](const std::string &file) {
        return inferrite_engine_from_bytes(file.data(), file.size(), nullptr, &engine);
    };
    FAILS(load("<html>"), MODEL, "HTML");
    FAILS(load(model_of("Add").substr(0, 20)), MODEL, "truncated");
    FAILS(load(model_of("Frobnicate")), UNSUPPORTED, "Frobnicate");

    auto open_with = [&](const char *InferriteOptions::*option, const char *value) {
        InferriteOptions options{};
        options.*option = value;
        return inferrite_engine_open(path, &options, &engine);
    };
    FAILS(open_with(&InferriteOptions::backends, "npu"), ARGUMENT, "no backend \"npu\"");
    FAILS(open_with(&InferriteOptions::precision, "f8"), ARGUMENT, "f8");
    FAILS(open_with(&InferriteOptions::limits, "plans=8,depth=1"), ARGUMENT, "no limit \"depth\"");
    FAILS(open_with(&InferriteOptions::limits, "nodes=0"), LIMIT, "`nodes` limit is 0");
    FAILS(open_with(&InferriteOptions::affinity, "0-3"), ARGUMENT, "affinity must list cores");
    FAILS(open_with(&InferriteOptions::affinity, "99999"), ARGUMENT, "the affinity [99999]");
    FAILS(open_with(&InferriteOptions::cache_dir, ""), ARGUMENT, "cache_dir is empty");

    InferriteOptions options{};
    options.spin_us = -2;
    FAILS(inferrite_engine_open(path, &options, &engine), ARGUMENT, "spin_us must be");
}

static void a_backend_without_a_device_is_left_out_unless_it_is_alone(const char *path) {
    // The OpenCL loader looks for drivers in this folder, which has none.
    setenv("OCL_ICD_VENDORS", std::filesystem::path(path).parent_path().c_str(), 1);
    unsetenv("OCL_ICD_FILENAMES");
    unsetenv("OPENCL_DYLIB_PATH");

    InferriteOptions options{};
    InferriteEngine *engine;
    options.backends = "opencl";
    FAILS(inferrite_engine_open(path, &options, &engine), DEVICE, "no OpenCL device");
    options.backends = "opencl,simd,reference";
    SUCCEEDS(inferrite_engine_open(path, &options, &engine));

    InferriteBackend backend;
    CHECK(inferrite_engine_backend_count(engine) == 3);
    SUCCEEDS(inferrite_engine_backend(engine, 0, &backend));
    CHECK(backend.name == std::string("simd") && !backend.why_absent);
    SUCCEEDS(inferrite_engine_backend(engine, 2, &backend));
    CHECK(backend.name == std::string("opencl") && std::strstr(backend.why_absent, "no OpenCL device"));
    FAILS(inferrite_engine_backend(engine, 3, &backend), ARGUMENT, "no backend 3");

    InferriteRunner *runner;
    InferriteTensor output;
    SUCCEEDS(inferrite_runner_new(engine, &runner));
    SUCCEEDS(inferrite_runner_run(runner, &INPUT, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    CHECK(last_value(output) == 8);
    inferrite_runner_free(runner);
    inferrite_engine_free(engine);
}

static void the_options_may_be_those_of_an_older_or_a_newer_header(const char *path) {
    struct {
        InferriteOptions known;
        size_t added_later;
    } newer{};
    auto open_with_size = [&](size_t size) {
        InferriteEngine *engine;
        InferriteStatus status = inferrite_engine_open_sized(path, &newer.known, size, &engine);
        inferrite_engine_free(engine);
        return status;
    };

    SUCCEEDS(open_with_size(sizeof newer));
    newer.added_later = 1;
    FAILS(open_with_size(sizeof newer), ARGUMENT, "a field of InferriteOptions is set");
    SUCCEEDS(open_with_size(sizeof newer.known));

    newer.known.limits = "nodes=0";
    FAILS(open_with_size(sizeof newer.known), LIMIT, "`nodes` limit is 0");
    SUCCEEDS(open_with_size(offsetof(InferriteOptions, limits)));

    FAILS(open_with_size(sizeof newer.known - 1), ARGUMENT, "no InferriteOptions has a size");
    FAILS(open_with_size(0), ARGUMENT, "no InferriteOptions has a size");
}

static void ports_are_described(const InferriteEngine *engine) {
    InferritePort port;
    CHECK(inferrite_engine_input_count(engine) == 1 && inferrite_engine_output_count(engine) == 1);
    FAILS(inferrite_engine_output(engine, 1, &port), ARGUMENT, "no output 1");
    SUCCEEDS(inferrite_engine_input(engine, 0, &port));
    CHECK(port.name == std::string("x") && port.scale == 0 && port.info.dtype == INFERRITE_TYPE_F32);
    CHECK(port.info.rank == 2 && port.info.dims[0] == -1 && inferrite_info_size(&port.info) == 0);
}

static void an_output_can_be_the_next_input(InferriteRunner *runner) {
    InferriteTensor output;
    FAILS(inferrite_runner_output(runner, 0, &output), ARGUMENT, "no computed output");
    SUCCEEDS(inferrite_runner_run(runner, &INPUT, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    SUCCEEDS(inferrite_runner_run(runner, &output, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    CHECK(output.size == sizeof X && output.info.dims[0] == 2 && last_value(output) == 16);
}

static void outputs_can_go_to_the_callers_memory(InferriteRunner *runner) {
    float y[4] = {};
    InferriteTensorMut into{INFO, y, sizeof y};
    SUCCEEDS(inferrite_runner_reset_state(runner));
    SUCCEEDS(inferrite_runner_run_into(runner, &INPUT, 1, &into, 1));
    CHECK(y[0] == 2 && y[3] == 8);
}

static void inputs_can_be_named(InferriteRunner *runner) {
    const char *name = "x", *unknown_name = "z";
    InferriteTensor output;
    FAILS(inferrite_runner_run_named(runner, &unknown_name, &INPUT, 1), TENSOR, "no input \"z\"");
    SUCCEEDS(inferrite_runner_run_named(runner, &name, &INPUT, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    CHECK(last_value(output) == 8);
}

static void a_canceller_stops_one_run(InferriteRunner *runner) {
    InferriteCanceller *canceller;
    SUCCEEDS(inferrite_canceller_new(runner, &canceller));
    inferrite_canceller_cancel(canceller);
    FAILS(inferrite_runner_run(runner, &INPUT, 1), CANCELLED, "cancelled");
    inferrite_canceller_cancel(canceller);
    SUCCEEDS(inferrite_runner_run(runner, &INPUT, 1));
    inferrite_canceller_free(canceller);
}

static void wrong_tensors_are_refused(InferriteRunner *runner) {
    auto run = [&](InferriteTensor tensor) { return inferrite_runner_run(runner, &tensor, 1); };
    const int64_t huge = INT32_MAX;
    FAILS(run({{INFERRITE_TYPE_F32, 2, {-1, 2}}, X, sizeof X}), TENSOR, "input 0: the shape [-1, 2]");
    FAILS(run({{INFERRITE_TYPE_F32, 3, {huge, huge, huge}}, X, sizeof X}), TENSOR, "too many elements");
    FAILS(run({{99, 2, {2, 2}}, X, sizeof X}), TENSOR, "99 is no InferriteType");
    FAILS(run({{INFERRITE_TYPE_F32, 9, {}}, X, sizeof X}), TENSOR, "rank");
    FAILS(run({{INFERRITE_TYPE_I32, 2, {2, 2}}, X, sizeof X}), TENSOR, "must be f32[batch, 2]");
    FAILS(run({INFO, X, 4}), TENSOR, "takes 16 bytes");
    FAILS(run({{INFERRITE_TYPE_F32, 2, {1, 2}}, reinterpret_cast<const char *>(X) + 1, 8}), TENSOR, "aligned");
    FAILS(run({INFO, nullptr, sizeof X}), ARGUMENT, "data is null");
    SUCCEEDS(run({{INFERRITE_TYPE_F32, 2, {0, 2}}, nullptr, 0}));
    FAILS(inferrite_runner_run(runner, nullptr, 0), TENSOR, "1 inputs");
    FAILS(inferrite_runner_run(nullptr, &INPUT, 1), ARGUMENT, "runner is null");
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && std::strchr(inferrite_version(), '.'));
    const std::string model = model_of("Add");
    std::ofstream(argv[1], std::ios::binary) << model;
    each_fault_in_loading_has_its_status(argv[1]);
    the_options_may_be_those_of_an_older_or_a_newer_header(argv[1]);
    a_backend_without_a_device_is_left_out_unless_it_is_alone(argv[1]);

    InferriteOptions options{};
    options.threads = 2;
    options.spin_us = INFERRITE_NO_SPIN;
    InferriteEngine *engine;
    SUCCEEDS(inferrite_engine_from_bytes(model.data(), model.size(), &options, &engine));
    ports_are_described(engine);

    // A runner outlives its engine.
    InferriteRunner *runner;
    SUCCEEDS(inferrite_runner_new(engine, &runner));
    inferrite_engine_free(engine);

    an_output_can_be_the_next_input(runner);
    outputs_can_go_to_the_callers_memory(runner);
    inputs_can_be_named(runner);
    a_canceller_stops_one_run(runner);
    wrong_tensors_are_refused(runner);

    inferrite_runner_free(runner);
    inferrite_runner_free(nullptr);
}
