/* Inferrite's C API. `cargo xtask codegen` writes this file; docs/c.md explains it.
 *
 * A pointer must be NULL or point to what its type and any size beside it say. NULL is an error unless
 * a function says otherwise. A function that cannot make a handle leaves NULL in its place. */

#ifndef INFERRITE_H
#define INFERRITE_H

#include <stddef.h>
#include <stdint.h>

// The `spin_us` with which idle threads sleep at once.
#define INFERRITE_NO_SPIN -1

// The most dimensions that a tensor can have.
#define INFERRITE_MAX_RANK 8

// How a call ended. Unless it is INFERRITE_STATUS_OK, `inferrite_last_error` has the details.
typedef enum InferriteStatus {
  // All is well.
  INFERRITE_STATUS_OK = 0,
  // A pointer is null, an index is out of range, or an option cannot be used.
  INFERRITE_STATUS_ARGUMENT = 1,
  // A file cannot be read, or has changed since the engine was made.
  INFERRITE_STATUS_IO = 2,
  // The model is corrupt, or breaks its format's rules.
  INFERRITE_STATUS_MODEL = 3,
  // The model needs an operator or a type that Inferrite lacks, or that no listed backend runs.
  INFERRITE_STATUS_UNSUPPORTED = 4,
  // A tensor is missing, or has the wrong type, shape, size, alignment or values.
  INFERRITE_STATUS_TENSOR = 5,
  // A backend cannot start, or its device has failed.
  INFERRITE_STATUS_DEVICE = 6,
  // The model needs more than one of the limits allows.
  INFERRITE_STATUS_LIMIT = 7,
  // A bug in Inferrite. Free the runner that it happened in.
  INFERRITE_STATUS_INTERNAL = 8,
  // `inferrite_canceller_cancel` stopped the run. The runner is as it was before.
  INFERRITE_STATUS_CANCELLED = 9,
} InferriteStatus;

// How one element is stored. The numbers are ONNX's.
typedef enum InferriteType {
  INFERRITE_TYPE_F32 = 1,
  INFERRITE_TYPE_U8 = 2,
  INFERRITE_TYPE_I8 = 3,
  INFERRITE_TYPE_U16 = 4,
  INFERRITE_TYPE_I16 = 5,
  INFERRITE_TYPE_I32 = 6,
  INFERRITE_TYPE_I64 = 7,
  INFERRITE_TYPE_BOOL = 9,
  INFERRITE_TYPE_F16 = 10,
  INFERRITE_TYPE_F64 = 11,
  INFERRITE_TYPE_U32 = 12,
  INFERRITE_TYPE_U64 = 13,
  INFERRITE_TYPE_BF16 = 16,
} InferriteType;

// Stops one run of a runner. Any thread may use it, also while the runner is busy or after it is freed.
typedef struct InferriteCanceller InferriteCanceller;

// A model, ready to run. Any number of threads may use it at once.
typedef struct InferriteEngine InferriteEngine;

// The memory and state for running an engine. One thread may use it at a time.
typedef struct InferriteRunner InferriteRunner;

// A backend that an engine's options listed. Its strings are valid as long as the engine.
typedef struct InferriteBackend {
  // Its name, such as "opencl".
  const char *name;
  // NULL if it runs. Otherwise this machine has no device for it, and this says what is missing.
  const char *why_absent;
} InferriteBackend;

// A type and a shape.
typedef struct InferriteInfo {
  // An InferriteType.
  int32_t dtype;
  // The number of dimensions: how many of `dims` are used.
  int32_t rank;
  // The size of each dimension, outermost first.
  int64_t dims[INFERRITE_MAX_RANK];
} InferriteInfo;

// An input or output of `inferrite_runner_start`: in an OpenCL buffer, or if `buffer` is NULL on the host.
typedef struct InferriteDeviceTensor {
  // Its type and shape. An output on the host needs none.
  struct InferriteInfo info;
  // A cl_mem in the context of the options' `opencl_queue`, with room for the elements: dense and row-major.
  void *buffer;
  // Where they start in `buffer`, which may be at any byte.
  size_t offset;
  // The elements of an input on the host, as in InferriteTensor.
  const void *data;
  // The number of bytes at `data`.
  size_t size;
} InferriteDeviceTensor;

// How an engine is made. Zero or NULL in a field means its default.
//
// Releases may add fields at the end, so start from a zeroed struct.
typedef struct InferriteOptions {
  // The only backends that may run layers, the preferred one first. The default is "simd,reference".
  //
  // Without an OpenCL device, "opencl,simd,reference" runs on the other two, as `inferrite_engine_backend`
  // then says. "opencl" alone fails with INFERRITE_STATUS_DEVICE.
  const char *backends;
  // The OpenCL device: its number, or a part of its name. The default is the first GPU.
  const char *device;
  // The lowest precision that float layers may be computed in: "f32", the default, "f16", "bf16" or "int8".
  const char *precision;
  // The signature to start with, of a TFLite model that has several. `inferrite_runner_select` chooses another.
  const char *signature;
  // How many threads work on a run, the caller included. The default is one for each fast core.
  size_t threads;
  // The most bytes that the model's tensors may take.
  size_t max_memory;
  // Limits by name, such as "nodes=5000000,folding=1e12". The names are memory, which overrides
  // `max_memory`, and nodes, subgraph_depth, folding, loop_iterations, plans and plan_memory.
  const char *limits;
  // The most microseconds that an idle thread watches for work before it sleeps, or INFERRITE_NO_SPIN. The
  // default is 1000.
  ptrdiff_t spin_us;
  // The cores that the engine's threads are pinned to in turn, such as "4,5,6,7", on Linux and Android. The
  // first is left for the calling thread, whose affinity is never changed.
  const char *affinity;
  // Unless it is zero, OpenCL times the variants of each convolution and matrix product, and keeps the fastest.
  size_t tune;
  // The folder in which OpenCL keeps compiled programs and tuning results. The default is
  // $INFERRITE_CACHE_DIR, or else "inferrite" in the user's cache folder.
  const char *cache_dir;
  // Unless it is zero, the cache folder is neither read nor written.
  size_t no_cache;
  // Outputs that are inputs of the next run, such as "h_out=h_in,c_out=c_in". Each pair becomes a state, which
  // stays in the runner: runs neither take nor give it. "out=in@1" also says that it grows along axis 1.
  const char *ties;
  // Unless it is zero, each output "present..." is tied to the input "past..." or "past_key_values..." with the
  // same ending, which is how exporters name a decoder's KV cache.
  size_t tie_caches;
  // The greatest length of the tied states that grow, for which room is made at once. By default, the room
  // doubles as needed.
  size_t state_capacity;
  // An in-order cl_command_queue of your own, on which all runners work, and whose context and device the
  // "opencl" backend takes. That must be among the `backends`. The engine holds a reference to it.
  void *opencl_queue;
} InferriteOptions;

// An input, output or state, as the model declares it.
typedef struct InferritePort {
  // Its name in the model. The string is valid as long as the engine.
  const char *name;
  // Its type and shape. A dynamic dimension or an unknown rank is -1, and an unknown type is 0.
  struct InferriteInfo info;
  // A quantized value stands for `scale * (stored - zero_point)`. This is 0 if the tensor is not
  // quantized, or has a scale for each channel.
  float scale;
  // The stored value that stands for zero, if `scale` is not 0.
  int32_t zero_point;
} InferritePort;

// A tensor to be read. Quantized values are given as they are stored.
typedef struct InferriteTensor {
  // Its type and shape.
  struct InferriteInfo info;
  // Its elements: dense, row-major and aligned for their type.
  const void *data;
  // The number of bytes at `data`.
  size_t size;
} InferriteTensor;

// A tensor to be written.
typedef struct InferriteTensorMut {
  // Its type and shape.
  struct InferriteInfo info;
  // Room for its elements, aligned for their type and overlapping no other tensor of the run.
  void *data;
  // The number of bytes at `data`.
  size_t size;
} InferriteTensorMut;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.2.0".
const char *inferrite_version(void);

// The number of backends that were listed, whether they run or are absent.
size_t inferrite_engine_backend_count(const struct InferriteEngine *engine);

// Describes a backend. Those that run come first, in order of preference, and then any that are absent.
enum InferriteStatus inferrite_engine_backend(const struct InferriteEngine *engine,
                                              size_t index,
                                              struct InferriteBackend *backend);

// Makes a canceller for the runner's next run, and no other. The runner must not be running.
enum InferriteStatus inferrite_canceller_new(const struct InferriteRunner *runner,
                                             struct InferriteCanceller **canceller);

// Makes the run end with INFERRITE_STATUS_CANCELLED before its next layer, even if it has not begun yet.
//
// Once that run is over, or for NULL, this does nothing. A signal handler may call it.
void inferrite_canceller_cancel(const struct InferriteCanceller *canceller);

// Frees a canceller, unless it is NULL.
void inferrite_canceller_free(struct InferriteCanceller *canceller);

// Starts a run on the options' `opencl_queue`. Its inputs and outputs are in the model's order, and no output
// overlaps another of them. Each run may have other buffers, and you may release them once this returns.
//
// It waits only where the host needs a result: for an output or a layer on the host, or for a shape that depends
// on a tensor's contents. `inferrite_runner_output` then gives the outputs on the host, and the others as empty.
// Commands that you queue afterwards see the outputs in your buffers.
enum InferriteStatus inferrite_runner_start(struct InferriteRunner *runner,
                                            const struct InferriteDeviceTensor *inputs,
                                            size_t input_count,
                                            const struct InferriteDeviceTensor *outputs,
                                            size_t output_count);

// Waits for the runs that were started, and reports what went wrong on the device, such as an index that is out
// of range. After such a failure, reset or set the runner's states.
//
// The other ways to run do this first. Freeing the runner waits too.
enum InferriteStatus inferrite_runner_wait(struct InferriteRunner *runner);

// `inferrite_engine_open`, for callers that cannot use this header's inline functions, such as bindings for
// other languages. `options_size` is the size of the caller's InferriteOptions.
//
// Fields beyond that size have their defaults. Fields that this library does not know must be zero.
enum InferriteStatus inferrite_engine_open_sized(const char *path,
                                                 const struct InferriteOptions *options,
                                                 size_t options_size,
                                                 struct InferriteEngine **engine);

// `inferrite_engine_from_bytes`, with the `options_size` of `inferrite_engine_open_sized`.
enum InferriteStatus inferrite_engine_from_bytes_sized(const void *data,
                                                       size_t size,
                                                       const struct InferriteOptions *options,
                                                       size_t options_size,
                                                       struct InferriteEngine **engine);

// Frees an engine, unless it is NULL. Its runners stay usable.
void inferrite_engine_free(struct InferriteEngine *engine);

// The number of tensors that a run takes.
size_t inferrite_engine_input_count(const struct InferriteEngine *engine);

// The number of tensors that a run gives.
size_t inferrite_engine_output_count(const struct InferriteEngine *engine);

// Describes an input.
enum InferriteStatus inferrite_engine_input(const struct InferriteEngine *engine,
                                            size_t index,
                                            struct InferritePort *port);

// Describes an output.
enum InferriteStatus inferrite_engine_output(const struct InferriteEngine *engine,
                                             size_t index,
                                             struct InferritePort *port);

// Makes a runner, which shares its engine's weights and threads.
enum InferriteStatus inferrite_runner_new(const struct InferriteEngine *engine,
                                          struct InferriteRunner **runner);

// Frees a runner and its outputs, unless it is NULL.
void inferrite_runner_free(struct InferriteRunner *runner);

// Runs the model on inputs in the order of `inferrite_engine_input`, and keeps the outputs for
// `inferrite_runner_output`.
//
// The last run's outputs may be among the inputs.
enum InferriteStatus inferrite_runner_run(struct InferriteRunner *runner,
                                          const struct InferriteTensor *inputs,
                                          size_t input_count);

// Like `inferrite_runner_run`, with a name for each input, in any order.
//
// This can also replace an ONNX initializer that the model lists among its inputs.
enum InferriteStatus inferrite_runner_run_named(struct InferriteRunner *runner,
                                                const char *const *names,
                                                const struct InferriteTensor *inputs,
                                                size_t input_count);

// Gives an output of the last `inferrite_runner_run` that succeeded. It is valid until another succeeds.
enum InferriteStatus inferrite_runner_output(const struct InferriteRunner *runner,
                                             size_t index,
                                             struct InferriteTensor *tensor);

// Runs the model, and writes its outputs to the caller's memory. They must have the right types and shapes.
enum InferriteStatus inferrite_runner_run_into(struct InferriteRunner *runner,
                                               const struct InferriteTensor *inputs,
                                               size_t input_count,
                                               const struct InferriteTensorMut *outputs,
                                               size_t output_count);

// The number of signatures that the model has. Only TFLite models have any.
size_t inferrite_engine_signature_count(const struct InferriteEngine *engine);

// Gives the name of a signature. The string is valid as long as the engine.
enum InferriteStatus inferrite_engine_signature(const struct InferriteEngine *engine,
                                                size_t index,
                                                const char **key);

// Makes another handle for an engine, which describes the inputs, outputs and states of a signature, and whose
// runners start with it selected. A `key` of NULL is what the engine was opened with.
//
// The two share their weights and threads. Each must be freed.
enum InferriteStatus inferrite_engine_for_signature(const struct InferriteEngine *engine,
                                                    const char *key,
                                                    struct InferriteEngine **signature);

// Makes a runner's following runs those of a signature. A `key` of NULL is what its engine was opened with.
//
// A runner's signatures share the states that have the same name. The last run's outputs stay valid.
enum InferriteStatus inferrite_runner_select(struct InferriteRunner *runner, const char *key);

// The number of tensors that a runner keeps between runs: the model's variables, and then the tied inputs.
size_t inferrite_engine_state_count(const struct InferriteEngine *engine);

// Describes a state. A tied one has the name of its input.
enum InferriteStatus inferrite_engine_state(const struct InferriteEngine *engine,
                                            size_t index,
                                            struct InferritePort *port);

// Gives a copy of a state. It is valid until this next succeeds for the runner, or the runner is freed.
enum InferriteStatus inferrite_runner_state(struct InferriteRunner *runner,
                                            const char *name,
                                            struct InferriteTensor *tensor);

// Gives a state a copy of a tensor, which may have any shape that its port allows.
enum InferriteStatus inferrite_runner_set_state(struct InferriteRunner *runner,
                                                const char *name,
                                                const struct InferriteTensor *tensor);

// The length of the states that grow, such as the tokens in a KV cache. It is 0 if none does.
size_t inferrite_runner_state_length(const struct InferriteRunner *runner);

// Cuts the states that grow back to a shorter length, which copies nothing.
enum InferriteStatus inferrite_runner_truncate_state(struct InferriteRunner *runner, size_t length);

// Gives every state, of every signature, its initial contents.
enum InferriteStatus inferrite_runner_reset_state(struct InferriteRunner *runner);

// The message of this thread's last failure, in UTF-8. It is valid until the thread's next failure.
const char *inferrite_last_error(void);

// The bytes that a tensor takes, or 0 if its type or shape is unknown, dynamic or invalid.
size_t inferrite_info_size(const struct InferriteInfo *info);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

// Makes an engine from a .tflite or .onnx file, whose path is in UTF-8. `options` may be NULL.
//
// Weights are read from the file when they are needed. If it has been overwritten by then, that call fails
// with INFERRITE_STATUS_IO.
static inline InferriteStatus inferrite_engine_open(const char *path,
                                                    const InferriteOptions *options,
                                                    InferriteEngine **engine) {
  return inferrite_engine_open_sized(path, options, sizeof *options, engine);
}

// Makes an engine from a copy of a file's contents. `options` may be NULL.
static inline InferriteStatus inferrite_engine_from_bytes(const void *data,
                                                          size_t size,
                                                          const InferriteOptions *options,
                                                          InferriteEngine **engine) {
  return inferrite_engine_from_bytes_sized(data, size, options, sizeof *options, engine);
}

#endif  /* INFERRITE_H */
