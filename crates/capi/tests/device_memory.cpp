// Runs on an application's own OpenCL queue and buffers. It needs an OpenCL driver, but not its headers.

#include <dlfcn.h>

#include <array>

#include "inferrite.h"

#include "support.h"

// Calls a function of the OpenCL library. Each argument must have the size of its parameter.
template <typename Result = int32_t, typename... Arguments>
static Result cl(const char *name, Arguments... arguments) {
    static void *const library = dlopen("libOpenCL.so.1", RTLD_NOW);
    void *const function = library ? dlsym(library, name) : nullptr;
    CHECK(function);
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

static const uint64_t DEVICE_TYPE_ALL = 0xFFFFFFFF, MEM_READ_WRITE = 1, MEM_READ_ONLY = 4, MEM_COPY_HOST_PTR = 32;
static const InferriteInfo INFO{INFERRITE_TYPE_F32, 2, {2, 2}};
using Matrix = std::array<float, 4>;

// A context on the first device of the first platform that has one, and a queue in it.
struct Application {
    void *context, *queue;

    Application() {
        void *platforms[8], *device = nullptr;
        uint32_t count = 0;
        CHECK(cl("clGetPlatformIDs", 8u, platforms, &count) == 0);
        for (uint32_t i = 0; i < count && i < 8 && !device; i++) {
            cl("clGetDeviceIDs", platforms[i], DEVICE_TYPE_ALL, 1u, &device, nullptr);
        }
        context = cl<void *>("clCreateContext", nullptr, 1u, &device, nullptr, nullptr, nullptr);
        queue = cl<void *>("clCreateCommandQueue", context, device, uint64_t{0}, nullptr);
        CHECK(context && queue);
    }

    InferriteDeviceTensor tensor(Matrix values, uint64_t access = MEM_READ_WRITE) const {
        const uint64_t flags = access | MEM_COPY_HOST_PTR;
        void *buffer = cl<void *>("clCreateBuffer", context, flags, sizeof values, values.data(), nullptr);
        CHECK(buffer);
        return {INFO, buffer, 0, nullptr, 0};
    }

    // Reads a buffer by a command of the application's, after those that are queued.
    Matrix read(const InferriteDeviceTensor &tensor) const {
        Matrix values;
        const uint32_t blocking = 1;
        CHECK(cl("clEnqueueReadBuffer", queue, tensor.buffer, blocking, size_t{0}, sizeof values, values.data(), 0u,
                 nullptr, nullptr) == 0);
        return values;
    }
};

// A runner for y = x * x.
static InferriteStatus open(const char *backends, void *queue, InferriteRunner **runner) {
    const std::string model = model_of("Mul");
    InferriteOptions options{};
    options.backends = backends;
    options.no_cache = 1;
    options.opencl_queue = queue;
    InferriteEngine *engine;
    InferriteStatus status = inferrite_engine_from_bytes(model.data(), model.size(), &options, &engine);
    if (status == INFERRITE_STATUS_OK) status = inferrite_runner_new(engine, runner);
    inferrite_engine_free(engine);
    return status;
}

static void runs_are_ordered_on_the_queue(const Application &application, InferriteRunner *runner) {
    const auto x = application.tensor({1, 2, 3, 4}, MEM_READ_ONLY);
    const auto squares = application.tensor({}), fourth_powers = application.tensor({});
    SUCCEEDS(inferrite_runner_start(runner, &x, 1, &squares, 1));
    CHECK(cl("clReleaseMemObject", x.buffer) == 0);
    SUCCEEDS(inferrite_runner_start(runner, &squares, 1, &fourth_powers, 1));
    CHECK((application.read(fourth_powers) == Matrix{1, 16, 81, 256}));
    SUCCEEDS(inferrite_runner_wait(runner));
}

static void tensors_may_be_on_the_host(const Application &application, InferriteRunner *runner) {
    const Matrix values{1, 2, 3, 4};
    const InferriteDeviceTensor x{INFO, nullptr, 0, values.data(), sizeof values}, kept{};
    auto squares = application.tensor({});
    InferriteTensor output;
    SUCCEEDS(inferrite_runner_start(runner, &x, 1, &squares, 1));
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    CHECK(output.size == 0);

    // This takes the second row alone.
    squares.info.dims[0] = 1;
    squares.offset = 2 * sizeof(float);
    SUCCEEDS(inferrite_runner_start(runner, &squares, 1, &kept, 1));
    FAILS(inferrite_runner_start(runner, &squares, 1, nullptr, 0), TENSOR, "1 outputs");
    SUCCEEDS(inferrite_runner_output(runner, 0, &output));
    CHECK(output.size == 2 * sizeof(float) && static_cast<const float *>(output.data)[1] == 256);
}

static void mistakes_are_named(const Application &application, InferriteRunner *runner) {
    const auto x = application.tensor({}, MEM_READ_ONLY), y = application.tensor({});
    const auto foreign = Application().tensor({});
    auto too_large = y;
    too_large.info.dims[0] = 3;
    FAILS(inferrite_runner_start(runner, &foreign, 1, &y, 1), TENSOR, "input 0: cannot use the OpenCL buffer");
    FAILS(inferrite_runner_start(runner, &x, 1, &too_large, 1), TENSOR, "output 0: f32[3, 2] takes 24 bytes");
    FAILS(inferrite_runner_start(runner, &y, 1, &x, 1), TENSOR, "CL_MEM_READ_ONLY");
    FAILS(inferrite_runner_start(runner, nullptr, 1, &y, 1), ARGUMENT, "inputs is null");
    FAILS(inferrite_runner_wait(nullptr), ARGUMENT, "runner is null");

    InferriteRunner *other;
    FAILS(open("reference", application.queue, &other), ARGUMENT, "`opencl` is not among the backends");
    SUCCEEDS(open("reference", nullptr, &other));
    FAILS(inferrite_runner_start(other, &x, 1, &y, 1), ARGUMENT, "no opencl_queue");
    inferrite_runner_free(other);
}

int main() {
    const Application application;
    InferriteRunner *runner;
    SUCCEEDS(open("opencl", application.queue, &runner));
    runs_are_ordered_on_the_queue(application, runner);
    tensors_may_be_on_the_host(application, runner);
    mistakes_are_named(application, runner);
    inferrite_runner_free(runner);
    // The queue is still the application's.
    CHECK(cl("clFinish", application.queue) == 0);
}
