// A program that knows only release 0.1's header, which is the copy in this folder, runs with today's library.
// It writes its model to the file that its argument names.

#include <fstream>

#include "inferrite.h"

#include "../support.h"

// Runs y = x + x, which shows that the structs of ports and tensors have kept their layouts.
static void check_doubles(InferriteEngine *engine) {
    InferritePort port;
    SUCCEEDS(inferrite_engine_input(engine, 0, &port));
    CHECK(port.name == std::string("x") && port.info.rank == 2 && port.info.dims[1] == 2);

    InferriteRunner *runner;
    SUCCEEDS(inferrite_runner_new(engine, &runner));
    const float x[2] = {1, 2};
    InferriteTensor input{{INFERRITE_TYPE_F32, 2, {1, 2}}, x, sizeof x}, output;
    SUCCEEDS(inferrite_runner_run(runner, &input, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    CHECK(output.size == sizeof x && static_cast<const float *>(output.data)[1] == 4);
    inferrite_runner_free(runner);
    inferrite_engine_free(engine);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    const std::string model = model_of("Add");
    std::ofstream(argv[1], std::ios::binary) << model;

    // A library that read beyond the old struct would take the neighbour for a list of limits, and refuse it.
    struct {
        InferriteOptions options;
        const char *neighbour;
    } memory{{}, "no list of limits"};
    InferriteOptions &options = memory.options;
    options.backends = "reference";
    options.threads = 1;

    InferriteEngine *engine;
    SUCCEEDS(inferrite_engine_open(argv[1], &options, &engine));
    check_doubles(engine);
    SUCCEEDS(inferrite_engine_from_bytes(model.data(), model.size(), &options, &engine));
    check_doubles(engine);
    SUCCEEDS(inferrite_engine_open(argv[1], nullptr, &engine));
    check_doubles(engine);

    // The last field of the old struct still counts.
    options.max_memory = 4;
    InferriteRunner *runner;
    SUCCEEDS(inferrite_engine_open(argv[1], &options, &engine));
    SUCCEEDS(inferrite_runner_new(engine, &runner));
    const float x[2] = {};
    const InferriteTensor input{{INFERRITE_TYPE_F32, 2, {1, 2}}, x, sizeof x};
    FAILS(inferrite_runner_run(runner, &input, 1), LIMIT, "`memory` limit is 4");
    inferrite_runner_free(runner);
    inferrite_engine_free(engine);
}
