// Checks and a tiny model for the tests. Include the version of inferrite.h under test first.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#define CHECK(condition) \
    if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, inferrite_last_error()), std::exit(1)
#define SUCCEEDS(call) CHECK((call) == INFERRITE_STATUS_OK)
#define FAILS(call, status, words) \
    CHECK((call) == INFERRITE_STATUS_##status && std::strstr(inferrite_last_error(), words))

inline std::string varint(size_t value) {
    return value < 128 ? std::string{char(value)} : char(value | 128) + varint(value >> 7);
}

// A protobuf field that holds a text or a message, or a number.
inline std::string field(int number, const std::string &contents) {
    return varint(number << 3 | 2) + varint(contents.size()) + contents;
}
inline std::string field(int number, int value) { return varint(number << 3) + varint(value); }

// An ONNX file of y = op(x, x), where x is f32[batch, 2]. The numbers are those of the fields in onnx.proto.
inline std::string model_of(const std::string &op) {
    auto shape = field(2, field(1, field(2, "batch")) + field(1, field(1, 2)));
    auto type = field(2, field(1, field(1, INFERRITE_TYPE_F32) + shape));
    auto node = field(1, field(1, "x") + field(1, "x") + field(2, "y") + field(4, op));
    auto graph = node + field(11, field(1, "x") + type) + field(12, field(1, "y") + type);
    return field(1, 8) + field(7, graph) + field(8, field(2, 17));
}

// An entry of `metadata_props`, to append to an ONNX file.
inline std::string property(const std::string &key, const std::string &value) {
    return field(14, field(1, key) + field(2, value));
}

// An ONNX file that gives each of its inputs back, with "_out" after its name. A size of -1 is dynamic.
inline std::string echo_model(const std::vector<std::string> &inputs, int dtype, const std::vector<int> &dims) {
    std::string shape, graph;
    for (int size : dims) shape += field(1, size < 0 ? std::string() : field(1, size));
    const auto type = field(2, field(1, field(1, dtype) + field(2, shape)));
    for (const auto &name : inputs) {
        graph += field(1, field(1, name) + field(2, name + "_out") + field(4, "Identity")) +
                 field(11, field(1, name) + type) + field(12, field(1, name + "_out") + type);
    }
    return field(1, 8) + field(7, graph) + field(8, field(2, 17));
}
