// Writes a stand-in for a detector, and a photo for it, to the two files that its arguments name.
//
// The model's twelve input bytes, in hundredths, are its three boxes. Each box's score is its last number, and its
// class is ten times its first. The file states no shape for an output, so those must be worked out.

#include <fstream>
#include <vector>

#include "inferrite.h"

#include "support.h"

// The numbers are those of the fields in onnx.proto.
static std::string node(const std::string &op, const std::vector<std::string> &inputs, const std::string &output) {
    std::string names;
    for (const auto &input : inputs) names += field(1, input);
    return field(1, names + field(2, output) + field(4, op));
}

// An initializer of one dimension.
template <typename T>
static std::string constant(const std::string &name, InferriteType dtype, const std::vector<T> &values) {
    const std::string bytes(reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T));
    return field(5, field(1, int(values.size())) + field(2, dtype) + field(8, name) + field(9, bytes));
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    std::string graph = node("DequantizeLinear", {"photo", "scale"}, "real") +
                        node("Reshape", {"real", "three_boxes"}, "boxes") +
                        node("MatMul", {"boxes", "first"}, "classes") +
                        node("MatMul", {"boxes", "last"}, "scores") + node("Identity", {"two"}, "count") +
                        constant<float>("scale", INFERRITE_TYPE_F32, {0.01f}) +
                        constant<int64_t>("three_boxes", INFERRITE_TYPE_I64, {1, 3, 4}) +
                        constant<float>("first", INFERRITE_TYPE_F32, {10, 0, 0, 0}) +
                        constant<float>("last", INFERRITE_TYPE_F32, {0, 0, 0, 1}) +
                        constant<float>("two", INFERRITE_TYPE_F32, {2});
    std::string shape;
    for (int size : {1, 2, 2, 3}) shape += field(1, field(1, size));
    graph += field(11, field(1, "photo") + field(2, field(1, field(1, INFERRITE_TYPE_U8) + field(2, shape))));
    for (const char *output : {"boxes", "classes", "scores", "count"}) graph += field(12, field(1, output));
    std::ofstream(argv[1], std::ios::binary) << field(1, 8) + field(7, graph) + field(8, field(2, 17)) +
                                                    property("names", "{3: 'cat'}");

    // The first box scores too little, and the last is beyond the count. Each quarter of the photo is one pixel.
    const char bytes[] = {0, 0, 10, 10, /**/ 30, 20, 80, 90, /**/ 0, 0, 99, 99};
    std::ofstream photo(argv[2], std::ios::binary);
    photo << "P6\n200 100\n255\n";
    for (int y = 0; y < 100; y++) {
        for (int x = 0; x < 200; x++) photo.write(&bytes[3 * (y / 50 * 2 + x / 100)], 3);
    }
}
