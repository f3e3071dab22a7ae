// Metadata and bundles. Its argument names a TFLite model with several signatures.

#include <utility>

#include "inferrite.h"

#include "support.h"

static InferriteEngine *engine_of(const std::string &file, const InferriteOptions *options = nullptr) {
    InferriteEngine *engine;
    SUCCEEDS(inferrite_engine_from_bytes(file.data(), file.size(), options, &engine));
    return engine;
}

// Metadata outlives its engine.
static InferriteMetadata *read_and_free(InferriteEngine *engine) {
    InferriteMetadata *metadata;
    SUCCEEDS(inferrite_metadata_read(engine, &metadata));
    inferrite_engine_free(engine);
    return metadata;
}

static bool is(const char *text, const char *expected) { return text && !std::strcmp(text, expected); }

static void properties_labels_and_scaling_are_given() {
    const auto file = echo_model({"image"}, INFERRITE_TYPE_F32, {1, 3, 2, 2}) + property("task", "classify") +
                      property("names", "{0: 'cat', 2: 'caf\xc3\xa9'}") +
                      property("Image.NominalPixelRange", "Normalized_1_1");
    InferriteMetadata *metadata = read_and_free(engine_of(file));
    CHECK(is(inferrite_metadata_property(metadata, "task"), "classify"));
    CHECK(!inferrite_metadata_property(metadata, "absent") && !inferrite_metadata_property(metadata, nullptr));
    CHECK(std::strstr(inferrite_metadata_json(metadata), "\"labels\":[\"cat\",null,\"caf\xc3\xa9\"]"));

    CHECK(inferrite_metadata_label_count(metadata, 0) == 3 && inferrite_metadata_label_count(metadata, 1) == 0);
    CHECK(is(inferrite_metadata_label(metadata, 0, 2), "caf\xc3\xa9"));
    CHECK(!inferrite_metadata_label(metadata, 0, 1) && !inferrite_metadata_label(metadata, 0, 3));

    InferriteNormalization scaling;
    SUCCEEDS(inferrite_metadata_normalization(metadata, 0, &scaling));
    CHECK(scaling.count == 1 && scaling.mean[0] == 127.5 && scaling.std[0] == 127.5);
    FAILS(inferrite_metadata_normalization(metadata, 1, &scaling), ARGUMENT, "no input 1");
    inferrite_metadata_free(metadata);
}

static void inputs_are_numbered_as_the_engine_does() {
    // The rate is that of the first input.
    const auto file = echo_model({"wave", "other"}, INFERRITE_TYPE_F32, {1, 8}) + property("sample_rate", "8000");
    InferriteAudio audio;
    InferriteMetadata *metadata = read_and_free(engine_of(file));
    SUCCEEDS(inferrite_metadata_audio(metadata, 0, &audio));
    CHECK(audio.sample_rate == 8000 && audio.channels == 1);
    inferrite_metadata_free(metadata);

    InferriteOptions options{};
    options.ties = "wave_out=wave";
    metadata = read_and_free(engine_of(file, &options));
    SUCCEEDS(inferrite_metadata_audio(metadata, 0, &audio));
    CHECK(audio.sample_rate == 0 && audio.channels == 0);
    FAILS(inferrite_metadata_audio(metadata, 1, &audio), ARGUMENT, "only 1 of them");
    inferrite_metadata_free(metadata);
}

static void each_signature_has_its_own_inputs(const char *path) {
    InferriteEngine *engine, *feed;
    SUCCEEDS(inferrite_engine_open(path, nullptr, &engine));
    SUCCEEDS(inferrite_engine_for_signature(engine, "feed", &feed));
    InferriteMetadata *of_first = read_and_free(engine), *of_feed = read_and_free(feed);
    InferriteNormalization scaling;
    FAILS(inferrite_metadata_normalization(of_feed, 1, &scaling), ARGUMENT, "only 1 of them");
    SUCCEEDS(inferrite_metadata_normalization(of_first, 1, &scaling));
    CHECK(scaling.count == 0 && inferrite_metadata_label_count(of_first, 0) == 0);
    inferrite_metadata_free(of_first);
    inferrite_metadata_free(of_feed);
}

static void damaged_metadata_fails_only_when_it_is_read() {
    InferriteEngine *engine = engine_of(model_of("Add") + property("author", "Ultralytics") + property("names", "{0"));
    InferriteMetadata *metadata;
    FAILS(inferrite_metadata_read(engine, &metadata), MODEL, "names");
    CHECK(!metadata && !inferrite_metadata_json(metadata) && !inferrite_metadata_label(metadata, 0, 0));
    FAILS(inferrite_metadata_read(nullptr, &metadata), ARGUMENT, "engine is null");
    inferrite_engine_free(engine);
}

static std::string little_endian(size_t value, int bytes) {
    return bytes ? char(value) + little_endian(value >> 8, bytes - 1) : "";
}

static uint32_t crc32(const std::string &bytes) {
    uint32_t crc = ~0u;
    for (unsigned char byte : bytes) {
        crc ^= byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

// A zip archive of names and contents, without compression.
static std::string zip_of(const std::vector<std::pair<std::string, std::string>> &files) {
    const auto zeros = [](size_t count) { return std::string(count, '\0'); };
    const auto version = little_endian(20, 2);
    std::string entries, directory;
    for (const auto &[name, contents] : files) {
        const auto size = little_endian(contents.size(), 4);
        const auto header = version + zeros(8) + little_endian(crc32(contents), 4) + size + size +
                            little_endian(name.size(), 2) + zeros(2);
        directory += "PK\1\2" + version + header + zeros(10) + little_endian(entries.size(), 4) + name;
        entries += "PK\3\4" + header + name + contents;
    }
    const auto count = little_endian(files.size(), 2);
    return entries + directory + "PK\5\6" + zeros(4) + count + count + little_endian(directory.size(), 4) +
           little_endian(entries.size(), 4) + zeros(2);
}

static void a_bundle_lists_its_models_and_opens_one() {
    const auto file = zip_of({{"one.onnx", model_of("Add")},
                              {"notes.txt", "no model"},
                              {"inner.task", zip_of({{"two.onnx", echo_model({"a", "b"}, INFERRITE_TYPE_U8, {1})}})}});
    InferriteBundle *bundle;
    FAILS(inferrite_bundle_open("absent.task", &bundle), IO, "absent.task");
    FAILS(inferrite_bundle_from_bytes(file.data(), 100, &bundle), MODEL, "cut short");
    SUCCEEDS(inferrite_bundle_from_bytes(file.data(), file.size(), &bundle));
    const char *name;
    SUCCEEDS(inferrite_bundle_model(bundle, 1, &name));
    CHECK(inferrite_bundle_model_count(bundle) == 2 && is(name, "inner.task/two.onnx"));
    FAILS(inferrite_bundle_model(bundle, 2, &name), ARGUMENT, "no model 2");

    InferriteEngine *engine;
    FAILS(inferrite_engine_from_bundle(bundle, nullptr, nullptr, &engine), ARGUMENT, "one.onnx");
    FAILS(inferrite_engine_from_bundle(bundle, "three", nullptr, &engine), ARGUMENT, "three");
    InferriteOptions options{};
    options.backends = "reference";
    SUCCEEDS(inferrite_engine_from_bundle(bundle, "two", &options, &engine));
    inferrite_bundle_free(bundle);
    CHECK(inferrite_engine_input_count(engine) == 2 && inferrite_engine_backend_count(engine) == 1);
    inferrite_engine_free(engine);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    properties_labels_and_scaling_are_given();
    inputs_are_numbered_as_the_engine_does();
    each_signature_has_its_own_inputs(argv[1]);
    damaged_metadata_fails_only_when_it_is_read();
    a_bundle_lists_its_models_and_opens_one();
}
