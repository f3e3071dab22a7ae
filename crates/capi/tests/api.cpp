// The C API from C++. It leaves its model in the file that its argument names.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "inferrite.h"

#define CHECK(condition) \
    if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, inferrite_last_error()), std::exit(1)
#define SUCCEEDS(call) CHECK((call) == INFERRITE_STATUS_OK)
#define FAILS(call, status, words) \
    CHECK((call) == INFERRITE_STATUS_##status && std::strstr(inferrite_last_error(), words))

// A protobuf field that holds a short text or message, or a small number.
static std::string field(int number, const std::string &contents) {
    return std::string{char(number << 3 | 2), char(contents.size())} + contents;
}
static std::string field(int number, int value) { return {char(number << 3), char(value)}; }

// y = x + x, where x is f32[batch, 2].
static std::string doubling_model() {
    auto shape = field(2, field(1, field(2, "batch")) + field(1, field(1, 2)));
    auto type = field(2, field(1, field(1, INFERRITE_TYPE_F32) + shape));
    auto node = field(1, field(1, "x") + field(1, "x") + field(2, "y") + field(4, "Add"));
    auto graph = node + field(11, field(1, "x") + type) + field(12, field(1, "y") + type);
    return field(1, 8) + field(7, graph) + field(8, field(2, 17));
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && std::strchr(inferrite_version(), '.'));
    const std::string model = doubling_model();
    std::ofstream(argv[1], std::ios::binary) << model;

    InferriteEngine *engine;
    InferriteOptions options{};
    FAILS(inferrite_engine_open("absent.onnx", nullptr, &engine), IO, "absent.onnx");
    CHECK(engine == nullptr);
    FAILS(inferrite_engine_open(nullptr, nullptr, &engine), ARGUMENT, "path is null");
    FAILS(inferrite_engine_from_bytes("<html>", 6, nullptr, &engine), MODEL, "HTML");
    options.backends = "npu";
    FAILS(inferrite_engine_open(argv[1], &options, &engine), ARGUMENT, "no backend \"npu\"");
    options = {};
    options.precision = "f8";
    FAILS(inferrite_engine_open(argv[1], &options, &engine), ARGUMENT, "f8");
    options = {};
    options.threads = 2;
    FAILS(inferrite_engine_open_with_limits(argv[1], &options, "plans=8,depth=1", &engine), ARGUMENT, "no limit \"depth\"");
    CHECK(inferrite_engine_open_with_limits(argv[1], &options, "nodes=0", &engine) != INFERRITE_STATUS_OK);
    CHECK(std::strstr(inferrite_last_error(), "`nodes` limit is 0"));
    SUCCEEDS(inferrite_engine_from_bytes(model.data(), model.size(), &options, &engine));

    InferritePort port;
    CHECK(inferrite_engine_input_count(engine) == 1 && inferrite_engine_output_count(engine) == 1);
    FAILS(inferrite_engine_output(engine, 1, &port), ARGUMENT, "no output 1");
    SUCCEEDS(inferrite_engine_input(engine, 0, &port));
    CHECK(port.name == std::string("x") && port.scale == 0 && port.info.dtype == INFERRITE_TYPE_F32);
    CHECK(port.info.rank == 2 && port.info.dims[0] == -1 && inferrite_info_size(&port.info) == 0);

    InferriteRunner *runner;
    SUCCEEDS(inferrite_runner_new(engine, &runner));
    inferrite_engine_free(engine);

    const float x[4] = {1, 2, 3, 4};
    const InferriteInfo info{INFERRITE_TYPE_F32, 2, {2, 2}};
    InferriteTensor input{info, x, sizeof x}, output;
    FAILS(inferrite_runner_output(runner, 0, &output), ARGUMENT, "no computed output");
    SUCCEEDS(inferrite_runner_run(runner, &input, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    SUCCEEDS(inferrite_runner_run(runner, &output, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    CHECK(output.size == sizeof x && output.info.dims[0] == 2 && static_cast<const float *>(output.data)[3] == 16);

    float y[4] = {};
    InferriteTensorMut into{info, y, sizeof y};
    SUCCEEDS(inferrite_runner_reset_state(runner));
    SUCCEEDS(inferrite_runner_run_into(runner, &input, 1, &into, 1));
    CHECK(y[0] == 2 && y[3] == 8);

    const char *name = "x", *stranger = "z";
    FAILS(inferrite_runner_run_named(runner, &stranger, &input, 1), TENSOR, "no input \"z\"");
    SUCCEEDS(inferrite_runner_run_named(runner, &name, &input, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    CHECK(static_cast<const float *>(output.data)[3] == 8);

    InferriteCanceller *canceller;
    SUCCEEDS(inferrite_canceller_new(runner, &canceller));
    inferrite_canceller_cancel(canceller);
    FAILS(inferrite_runner_run(runner, &input, 1), CANCELLED, "cancelled");
    inferrite_canceller_cancel(canceller);
    SUCCEEDS(inferrite_runner_run(runner, &input, 1));
    inferrite_canceller_free(canceller);

    auto run = [&](InferriteTensor tensor) { return inferrite_runner_run(runner, &tensor, 1); };
    FAILS(run({port.info, x, sizeof x}), TENSOR, "input 0: the shape [-1, 2]");
    FAILS(run({{99, 2, {2, 2}}, x, sizeof x}), TENSOR, "99 is no InferriteType");
    FAILS(run({{INFERRITE_TYPE_F32, 9, {}}, x, sizeof x}), TENSOR, "rank");
    FAILS(run({{INFERRITE_TYPE_I32, 2, {2, 2}}, x, sizeof x}), TENSOR, "must be f32[batch, 2]");
    FAILS(run({info, x, 4}), TENSOR, "takes 16 bytes");
    FAILS(run({{INFERRITE_TYPE_F32, 2, {1, 2}}, reinterpret_cast<const char *>(x) + 1, 8}), TENSOR, "aligned");
    FAILS(run({info, nullptr, sizeof x}), ARGUMENT, "data is null");
    SUCCEEDS(run({{INFERRITE_TYPE_F32, 2, {0, 2}}, nullptr, 0}));
    FAILS(inferrite_runner_run(runner, nullptr, 0), TENSOR, "1 inputs");
    FAILS(inferrite_runner_run(nullptr, &input, 1), ARGUMENT, "runner is null");

    inferrite_runner_free(runner);
    inferrite_runner_free(nullptr);
}
