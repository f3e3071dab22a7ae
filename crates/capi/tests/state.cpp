// Signatures, variables and tied outputs, on crates/inferrite/tests/signatures/listener.tflite, which the argument
// names. `convert.py` beside it describes its signatures.

#include <vector>

#include "inferrite.h"

#include "support.h"

constexpr int64_t WIDTH = 48;

static const char *path;

static const float *floats(const InferriteTensor &tensor) { return static_cast<const float *>(tensor.data); }

// Runs a signature on rows that are filled with `value`, and gives the first element of its first output.
static float run(InferriteRunner *runner, const char *key, float value, int64_t rows = 1) {
    const std::vector<float> x(rows * WIDTH, value);
    InferriteTensor input{{INFERRITE_TYPE_F32, 2, {rows, WIDTH}}, x.data(), x.size() * sizeof(float)}, output;
    SUCCEEDS(inferrite_runner_select(runner, key));
    SUCCEEDS(inferrite_runner_run(runner, &input, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    return floats(output)[0];
}

static InferriteRunner *open_runner(const InferriteOptions &options) {
    InferriteEngine *engine;
    InferriteRunner *runner;
    SUCCEEDS(inferrite_engine_open(path, &options, &engine));
    SUCCEEDS(inferrite_runner_new(engine, &runner));
    inferrite_engine_free(engine);
    return runner;
}

static void signatures_are_listed_and_described() {
    InferriteEngine *engine, *read;
    SUCCEEDS(inferrite_engine_open(path, nullptr, &engine));
    const char *key;
    CHECK(inferrite_engine_signature_count(engine) == 6);
    SUCCEEDS(inferrite_engine_signature(engine, 4, &key));
    CHECK(std::string(key) == "read");
    FAILS(inferrite_engine_signature(engine, 6, &key), ARGUMENT, "no signature 6");
    FAILS(inferrite_engine_for_signature(engine, "absent", &read), ARGUMENT, "\"prefill\"");
    FAILS(inferrite_engine_for_signature(engine, "noise", &read), UNSUPPORTED, "RANDOM_UNIFORM");
    CHECK(read == nullptr);

    SUCCEEDS(inferrite_engine_for_signature(engine, key, &read));
    CHECK(inferrite_engine_input_count(engine) == 2 && inferrite_engine_state_count(engine) == 0);
    inferrite_engine_free(engine);
    CHECK(inferrite_engine_input_count(read) == 1 && inferrite_engine_state_count(read) == 1);
    InferritePort port;
    SUCCEEDS(inferrite_engine_state(read, 0, &port));
    CHECK(std::string(port.name) == "total" && port.info.dims[1] == WIDTH);
    FAILS(inferrite_engine_state(read, 1, &port), ARGUMENT, "no state 1");
    inferrite_engine_free(read);
}

static void signatures_share_variables() {
    InferriteOptions options{};
    options.signature = "feed";
    InferriteRunner *runner = open_runner(options);
    CHECK(run(runner, nullptr, 1) == 1);
    run(runner, "store", 3);
    FAILS(inferrite_runner_select(runner, "absent"), ARGUMENT, "absent");
    CHECK(run(runner, "read", -3) == 0);
    CHECK(run(runner, nullptr, 1) == 2);
    SUCCEEDS(inferrite_runner_reset_state(runner));
    CHECK(run(runner, "read", -0.5) == 0 && run(runner, "feed", 1) == 1);
    inferrite_runner_free(runner);
}

static void a_tied_cache_grows_and_is_cut_saved_and_restored(InferriteOptions options) {
    options.state_capacity = 6;
    InferriteRunner *runner = open_runner(options), *other = open_runner(options);
    run(runner, "prefill", 1, 4);
    const float fifth = run(runner, "decode", 2);
    const float sixth = run(runner, "decode", 3);
    CHECK(fifth != sixth && inferrite_runner_state_length(runner) == 6);

    const float x[WIDTH] = {};
    const InferriteTensor input{{INFERRITE_TYPE_F32, 2, {1, WIDTH}}, x, sizeof x};
    FAILS(inferrite_runner_run(runner, &input, 1), LIMIT, "6");
    FAILS(inferrite_runner_truncate_state(runner, 7), TENSOR, "7");
    SUCCEEDS(inferrite_runner_truncate_state(runner, 4));
    CHECK(run(runner, "decode", 2) == fifth);

    InferriteTensor saved;
    FAILS(inferrite_runner_state(runner, "absent", &saved), TENSOR, "absent");
    FAILS(inferrite_runner_state(runner, nullptr, &saved), ARGUMENT, "name is null");
    SUCCEEDS(inferrite_runner_state(runner, "past", &saved));
    CHECK(saved.info.dims[0] == 5 && saved.size == 5 * sizeof x);
    SUCCEEDS(inferrite_runner_reset_state(runner));
    CHECK(inferrite_runner_state_length(runner) == 0);

    SUCCEEDS(inferrite_runner_select(other, "decode"));
    FAILS(inferrite_runner_set_state(other, "past", nullptr), ARGUMENT, "tensor is null");
    SUCCEEDS(inferrite_runner_set_state(other, "past", &saved));
    CHECK(run(other, "decode", 3) == sixth);
    inferrite_runner_free(runner);
    inferrite_runner_free(other);
}

static void ties_are_checked() {
    InferriteEngine *engine;
    InferriteOptions options{};
    options.ties = "present";
    FAILS(inferrite_engine_open(path, &options, &engine), ARGUMENT, "OUTPUT=INPUT");
    options.ties = "present=absent";
    FAILS(inferrite_engine_open(path, &options, &engine), ARGUMENT, "absent");
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    path = argv[1];
    signatures_are_listed_and_described();
    signatures_share_variables();
    for (const char *ties : {"present=past", " present = past@0", static_cast<const char *>(nullptr)}) {
        InferriteOptions options{};
        options.ties = ties;
        options.tie_caches = !ties;
        a_tied_cache_grows_and_is_cut_saved_and_restored(options);
    }
    ties_are_checked();
}
