/* Inferrite's C API. `cargo xtask codegen` writes this file; docs/c.md explains it.
 *
 * A pointer must be NULL or point to what its type and any size beside it say. NULL is an error unless
 * a function says otherwise. A function that cannot make a handle leaves NULL in its place.
 *
 * A library that is built without the feature `media` lacks the functions for metadata, bundles and frames. */

#ifndef INFERRITE_H
#define INFERRITE_H

#include <stddef.h>
#include <stdint.h>

// The most planes that a frame can have.
#define INFERRITE_MAX_PLANES 3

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
  // A tensor or a frame is missing, or has the wrong type, shape, size, alignment or values.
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

// How a frame's pixels are laid out. Every sample is a byte, and the names give their order in memory.
typedef enum InferritePixelFormat {
  // Red, green, blue.
  INFERRITE_PIXEL_FORMAT_RGB = 1,
  // Blue, green, red, as in OpenCV.
  INFERRITE_PIXEL_FORMAT_BGR = 2,
  // Red, green, blue, and a byte that is ignored.
  INFERRITE_PIXEL_FORMAT_RGBA = 3,
  // Blue, green, red, and a byte that is ignored.
  INFERRITE_PIXEL_FORMAT_BGRA = 4,
  // One byte, from 0 for black to 255 for white.
  INFERRITE_PIXEL_FORMAT_GREY = 5,
  // A plane of Y, and a plane with U and V in turn for each two by two pixels.
  INFERRITE_PIXEL_FORMAT_NV12 = 6,
  // As NV12, with V first.
  INFERRITE_PIXEL_FORMAT_NV21 = 7,
  // A plane of Y, then a plane of U and one of V for each two by two pixels.
  INFERRITE_PIXEL_FORMAT_I420 = 8,
  // Y, U, Y and V for each two pixels of a row.
  INFERRITE_PIXEL_FORMAT_YUYV = 9,
} InferritePixelFormat;

// How YUV stands for colours. In the limited range Y goes from 16 to 235, and in the full range from 0 to 255.
typedef enum InferriteYuv {
  // Most webcams, and what OpenCV assumes.
  INFERRITE_YUV_BT601_LIMITED = 0,
  // JPEG, and Android's cameras.
  INFERRITE_YUV_BT601_FULL = 1,
  // Most HD video.
  INFERRITE_YUV_BT709_LIMITED = 2,
  // The weights of HD video, in the full range.
  INFERRITE_YUV_BT709_FULL = 3,
} InferriteYuv;

// A file of several models, such as MediaPipe's .task. Any number of threads may use it at once.
typedef struct InferriteBundle InferriteBundle;

// Stops one run of a runner. Any thread may use it, also while the runner is busy or after it is freed.
typedef struct InferriteCanceller InferriteCanceller;

// Turns frames into one input of a model, on the calling thread. One thread may use it at a time.
typedef struct InferriteConverter InferriteConverter;

// A model, ready to run. Any number of threads may use it at once.
typedef struct InferriteEngine InferriteEngine;

// What a model's file says of itself. Any number of threads may use it at once.
//
// It numbers inputs and outputs as its engine does. The strings and arrays that it gives are valid as long as it is.
typedef struct InferriteMetadata InferriteMetadata;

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

// How frames become an input. Zero or NULL in a field means what the model's metadata says, or else the default.
//
// Releases may add fields at the end, so start from a zeroed struct.
typedef struct InferriteConverterOptions {
  // How a frame gets the input's proportions: "stretch", the default, "crop" or "letterbox".
  const char *resize;
  // "bilinear", the default, as OpenCV's INTER_LINEAR, or "antialiased", as in Pillow, which is slower.
  const char *filter;
  // Three bytes: the red, green and blue of a letterbox's bars. The default is black.
  const uint8_t *bar_colour;
  // How pixels are scaled: "imagenet", "signed" (-1 to 1), "unit" (0 to 1), "pixels" (0 to 255) or "clip".
  //
  // By default, bytes get the pixels as they are, and signed bytes get them minus 128. Floats have no default.
  const char *normalize;
  // In place of `normalize`: `(pixel - mean) / std`, in the order of the model's channels. The numbers count out
  // of 255 if any is above 1, and otherwise out of 1.
  const double *mean;
  // The standard deviations that go with `mean`.
  const double *std;
  // The length of `mean` and of `std`: 1, or the number of channels.
  size_t mean_count;
  // The order in which the model takes colours, whatever the frame's is: "rgb", the default, or "bgr".
  const char *channel_order;
  // Where the input has its channels, if its shape could be read both ways: "nhwc" or "nchw".
  const char *layout;
  // The `info` of the input's port, with its dynamic dimensions filled in. The default is the size that the file
  // suggests, or else 224 by 224.
  const struct InferriteInfo *shape;
  // Unless it is zero, the metadata is not read, and so may be damaged.
  size_t ignore_metadata;
} InferriteConverterOptions;

// Rows of a frame, from the top.
typedef struct InferritePlane {
  // The first row. It needs no alignment.
  const void *data;
  // The number of bytes at `data`. The last row needs no padding.
  size_t size;
  // The bytes from the start of one row to the start of the next.
  size_t stride;
} InferritePlane;

// A rectangle of whole pixels.
typedef struct InferriteRegion {
  // Its first column.
  size_t left;
  // Its first row.
  size_t top;
  // The number of its columns.
  size_t width;
  // The number of its rows.
  size_t height;
} InferriteRegion;

// A picture in the caller's memory.
//
// Releases may add fields at the end, so start from a zeroed struct.
typedef struct InferriteFrame {
  // An InferritePixelFormat.
  int32_t format;
  // An InferriteYuv. Formats without Y, U and V ignore it.
  int32_t yuv;
  // In pixels.
  size_t width;
  // In pixels.
  size_t height;
  // Each of the format's planes, or else only the first, as one buffer that holds them all.
  //
  // In one buffer, a stride of 0 means rows without padding. Each plane follows the last row of the one before, as
  // in V4L2: the chroma of NV12 and NV21 has the same stride, and that of I420 has half of it.
  // With a stride of 0, a buffer that is much longer than the frame is refused.
  struct InferritePlane planes[INFERRITE_MAX_PLANES];
  // The part of the frame to use. If all of this is 0, that is the whole frame.
  struct InferriteRegion region;
} InferriteFrame;

// A tensor to be written.
typedef struct InferriteTensorMut {
  // Its type and shape.
  struct InferriteInfo info;
  // Room for its elements, aligned for their type and overlapping no other tensor of the run.
  void *data;
  // The number of bytes at `data`.
  size_t size;
} InferriteTensorMut;

// Where a frame's pixels lie in an input.
typedef struct InferritePlacement {
  // The part of the frame that the input shows.
  struct InferriteRegion source;
  // The part of the input that shows it. The rest is a letterbox's bars.
  struct InferriteRegion target;
  // The width of the whole input, which turns a fraction of it into pixels.
  size_t input_width;
  // The height of the whole input.
  size_t input_height;
} InferritePlacement;

// In pixels, from the top left corner of a picture's top left pixel.
typedef struct InferritePoint {
  // To the right.
  float x;
  // Downwards.
  float y;
} InferritePoint;

// How a pixel, from 0 to 255, becomes the real number that a model takes: `(pixel - mean) / std`.
typedef struct InferriteNormalization {
  // The length of both arrays: 0 if the file does not say, and otherwise 1 or the number of channels.
  size_t count;
  // What is subtracted.
  const double *mean;
  // The standard deviation, which the difference is divided by.
  const double *std;
} InferriteNormalization;

// The waveform that an input takes. Both numbers are 0 if the file does not say that it takes one.
typedef struct InferriteAudio {
  // Samples a second, in each channel.
  uint32_t sample_rate;
  // The channels, which are interleaved.
  uint32_t channels;
} InferriteAudio;

// A tensor to be read. Quantized values are given as they are stored.
typedef struct InferriteTensor {
  // Its type and shape.
  struct InferriteInfo info;
  // Its elements: dense, row-major and aligned for their type.
  const void *data;
  // The number of bytes at `data`.
  size_t size;
} InferriteTensor;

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

// Lists the models in a bundle's file, whose path is in UTF-8.
enum InferriteStatus inferrite_bundle_open(const char *path, struct InferriteBundle **bundle);

// Lists the models in a copy of a bundle's contents.
enum InferriteStatus inferrite_bundle_from_bytes(const void *data,
                                                 size_t size,
                                                 struct InferriteBundle **bundle);

// Frees a bundle, unless it is NULL. Its engines stay usable.
void inferrite_bundle_free(struct InferriteBundle *bundle);

// The number of models in a bundle, with those of the bundles within it.
size_t inferrite_bundle_model_count(const struct InferriteBundle *bundle);

// Gives the name of a model, which is text and no path to open. The string is valid as long as the bundle.
enum InferriteStatus inferrite_bundle_model(const struct InferriteBundle *bundle,
                                            size_t index,
                                            const char **name);

// `inferrite_engine_from_bundle`, with the `options_size` of `inferrite_engine_open_sized`.
enum InferriteStatus inferrite_engine_from_bundle_sized(const struct InferriteBundle *bundle,
                                                        const char *name,
                                                        const struct InferriteOptions *options,
                                                        size_t options_size,
                                                        struct InferriteEngine **engine);

// `inferrite_converter_new`, with the size of the caller's options, as for `inferrite_engine_open_sized`.
enum InferriteStatus inferrite_converter_new_sized(const struct InferriteEngine *engine,
                                                   size_t input,
                                                   const struct InferriteConverterOptions *options,
                                                   size_t options_size,
                                                   struct InferriteConverter **converter);

// Frees a converter, unless it is NULL.
void inferrite_converter_free(struct InferriteConverter *converter);

// Gives the type and shape of the tensor that a frame becomes.
enum InferriteStatus inferrite_converter_info(const struct InferriteConverter *converter,
                                              struct InferriteInfo *info);

// `inferrite_converter_convert`, with the size of the caller's InferriteFrame, as for `inferrite_engine_open_sized`.
enum InferriteStatus inferrite_converter_convert_sized(struct InferriteConverter *converter,
                                                       const struct InferriteFrame *frame,
                                                       size_t frame_size,
                                                       const struct InferriteTensorMut *tensor,
                                                       struct InferritePlacement *placement);

// From a point in the input's pixels, such as the corner of a box, to the whole frame's. One in a bar falls outside
// the `source`. If `placement` is NULL, both coordinates are NaN.
struct InferritePoint inferrite_placement_to_frame(const struct InferritePlacement *placement,
                                                   float x,
                                                   float y);

// Reads the metadata of an engine's model. A file that has none gives no error.
//
// Damaged metadata fails here with INFERRITE_STATUS_MODEL, and does not keep the engine from running.
enum InferriteStatus inferrite_metadata_read(const struct InferriteEngine *engine,
                                             struct InferriteMetadata **metadata);

// Frees metadata, unless it is NULL.
void inferrite_metadata_free(struct InferriteMetadata *metadata);

// All of the metadata, as a JSON object.
const char *inferrite_metadata_json(const struct InferriteMetadata *metadata);

// The value that ONNX's `metadata_props`, or Ultralytics' file in a TFLite model, has for a key. NULL if it has none.
const char *inferrite_metadata_property(const struct InferriteMetadata *metadata,
                                        const char *key);

// Says how an input's pixels are scaled.
enum InferriteStatus inferrite_metadata_normalization(const struct InferriteMetadata *metadata,
                                                      size_t input,
                                                      struct InferriteNormalization *normalization);

// Says which waveform an input takes.
enum InferriteStatus inferrite_metadata_audio(const struct InferriteMetadata *metadata,
                                              size_t input,
                                              struct InferriteAudio *audio);

// One more than the highest class of an output that has a name, or 0 if none has.
//
// An output without labels of its own has the model's, such as Ultralytics' `names`.
size_t inferrite_metadata_label_count(const struct InferriteMetadata *metadata, size_t output);

// The name of a class of an output, or NULL if it has none.
const char *inferrite_metadata_label(const struct InferriteMetadata *metadata,
                                     size_t output,
                                     size_t class_number);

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

// Makes an engine for one of a bundle's models, and does not need the bundle afterwards. `options` may be NULL.
//
// `name` may lack its folder and its extension if no other model then has it, and may be NULL for the only model.
static inline InferriteStatus inferrite_engine_from_bundle(const InferriteBundle *bundle,
                                                           const char *name,
                                                           const InferriteOptions *options,
                                                           InferriteEngine **engine) {
  return inferrite_engine_from_bundle_sized(bundle, name, options, sizeof *options, engine);
}

// Makes a converter for one of an engine's inputs, and does not need the engine afterwards. `options` may be NULL.
static inline InferriteStatus inferrite_converter_new(const InferriteEngine *engine,
                                                      size_t input,
                                                      const InferriteConverterOptions *options,
                                                      InferriteConverter **converter) {
  return inferrite_converter_new_sized(engine, input, options, sizeof *options, converter);
}

// Writes a frame into a tensor of the type and shape that `inferrite_converter_info` gives, which must not overlap
// it. `placement` may be NULL.
//
// Only the first call allocates, and with the "antialiased" filter one whose frame or region has a new size.
static inline InferriteStatus inferrite_converter_convert(InferriteConverter *converter,
                                                          const InferriteFrame *frame,
                                                          const InferriteTensorMut *tensor,
                                                          InferritePlacement *placement) {
  return inferrite_converter_convert_sized(converter, frame, sizeof *frame, tensor, placement);
}

#endif  /* INFERRITE_H */
