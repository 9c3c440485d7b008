// Reads a small ONNX model and computes it, for the stand-in TensorRT.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace standin {

using Shape = std::vector<int64_t>;
using Number = long double;  // holds every int64

// One protobuf message.
class Message {
  public:
    explicit Message(std::string_view bytes) {
        while (!bytes.empty()) {
            uint64_t const tag = varint(bytes);
            if ((tag & 7) == 0) {
                numbers_[tag >> 3].push_back(varint(bytes));
                continue;
            }
            size_t const size = (tag & 7) == 2 ? varint(bytes) : (tag & 7) == 5 ? 4 : 8;
            parts_[tag >> 3].push_back(bytes.substr(0, size));
            bytes.remove_prefix(size);
        }
    }
    Shape const& numbers(int field) { return numbers_[field]; }
    std::vector<std::string_view> const& parts(int field) { return parts_[field]; }
    std::string text(int field) { return parts(field).empty() ? "" : std::string(parts(field)[0]); }
    Message child(int field) { return Message(parts(field).empty() ? "" : parts(field)[0]); }

  private:
    static uint64_t varint(std::string_view& bytes) {
        uint64_t value = 0;
        for (int shift = 0;; shift += 7) {
            uint8_t const byte = bytes.at(0);
            bytes.remove_prefix(1);
            value |= uint64_t(byte & 127) << shift;
            if (byte < 128) return value;
        }
    }

    std::map<int, Shape> numbers_;
    std::map<int, std::vector<std::string_view>> parts_;
};

enum Type { kFloat = 1, kUint8, kInt8, kInt32 = 6, kInt64, kBool = 9, kHalf, kBfloat = 16, kFp8 };  // ONNX's

inline size_t size_of(int type) {
    return type == kInt64 ? 8 : type == kFloat || type == kInt32 ? 4 : type == kHalf || type == kBfloat ? 2 : 1;
}

inline int64_t volume(Shape const& shape) {
    int64_t product = 1;
    for (auto size : shape) product *= size;
    return product;
}

template <class To, class From>
To bits(From const* from) {
    To to;
    std::memcpy(&to, from, sizeof to);
    return to;
}

// An 8-bit float is only ever moved, so its bits serve as its value.
inline Number load(int type, char const* at) {
    if (type == kHalf || type == kBfloat) {
        uint32_t const raw = bits<uint16_t>(at);
        uint32_t const wide = type == kBfloat ? raw << 16 : (raw & 0x8000) << 16 | (raw & 0x7fff) << 13;
        return std::ldexp(bits<float>(&wide), type == kHalf ? 112 : 0);
    }
    if (type == kFloat) return bits<float>(at);
    if (type == kInt64) return bits<int64_t>(at);
    return type == kInt32 ? bits<int32_t>(at) : type == kInt8 ? bits<int8_t>(at) : bits<uint8_t>(at);
}

inline void store(int type, Number value, char* at) {
    float const single = std::ldexp(value, type == kHalf ? -112 : 0);
    uint32_t const wide = bits<uint32_t>(&single);
    int64_t const raw = type == kFloat    ? wide
                        : type == kBfloat ? wide >> 16
                        : type == kHalf   ? (wide >> 16 & 0x8000) | (wide >> 13 & 0x7fff)
                                          : int64_t(value);
    std::memcpy(at, &raw, size_of(type));
}

// A layout in memory. The channels are the dimension `spatial + 1` from the end.
struct Format {
    char const* name = "kLINEAR";
    int width = 1;  // the scalars in a vector
    bool channels_last = false;
    int spatial = 2;

    int axis(Shape const& shape) const { return int(shape.size()) - spatial - 1; }
    // The strides in vectors, and then the number of vectors.
    Shape strides(Shape shape) const {
        std::vector<int> order;  // from the innermost dimension out
        if (width > 1) shape[axis(shape)] = (shape[axis(shape)] + width - 1) / width;
        if (channels_last) order.push_back(axis(shape));
        for (int each = int(shape.size()); each--;) {
            if (!channels_last || each != axis(shape)) order.push_back(each);
        }
        Shape result(shape.size() + 1, 1);
        for (int each : order) result[each] = result.back(), result.back() *= shape[each];
        return result;
    }
    int64_t size(Shape const& shape) const { return strides(shape).back() * width; }
    // Where the element with this index in C order lies.
    int64_t offset(Shape const& shape, int64_t index) const {
        if (width == 1 && !channels_last) return index;
        Shape const steps = strides(shape);
        int64_t at = 0;
        for (int each = int(shape.size()); each--; index /= shape[each]) {
            int64_t const i = index % shape[each];
            at += each == axis(shape) ? i / width * steps[each] * width + i % width : i * steps[each] * width;
        }
        return at;
    }
};

inline Format const kFormats[] = {
    {}, {"kCHW2", 2}, {"kCHW4", 4}, {"kCHW32", 32}, {"kCDHW32", 32, false, 3}, {"kHWC", 1, true},
    {"kHWC8", 8, true}, {"kHWC16", 16, true}, {"kDHWC", 1, true, 3}, {"kDHWC8", 8, true, 3}};

// Without values, only its shape is computed.
struct Tensor {
    int type = kFloat;
    Shape shape;
    std::vector<Number> values;

    void read(void const* data, Format const& format = {}) {
        values.resize(volume(shape));
        for (size_t i = 0; i < values.size(); ++i) values[i] = load(type, static_cast<char const*>(data) + format.offset(shape, i) * size_of(type));
    }
    void write(void* data, Format const& format = {}) const {
        for (size_t i = 0; i < values.size(); ++i) store(type, values[i], static_cast<char*>(data) + format.offset(shape, i) * size_of(type));
    }
};
using Tensors = std::map<std::string, Tensor>;

struct Port {
    std::string name;
    int type;
    Shape shape;
    std::vector<std::string> dimension_names;
    bool is_input, is_shape_tensor = false;
    Format format = {};
};

struct Node {
    std::string name, op, output;
    std::vector<std::string> inputs;
    int to = 0;  // of a Cast
};

struct Network {
    std::string name;
    std::vector<Port> ports;  // the inputs, then the outputs
    std::vector<Node> nodes;
    Tensors weights;

    explicit Network(std::string_view model) {
        Message graph = Message(model).child(7);
        name = graph.text(2);
        for (auto bytes : graph.parts(5)) {
            Message weight(bytes);
            Tensor& tensor = weights[weight.text(8)] = {int(weight.numbers(2).at(0)), weight.numbers(1)};
            tensor.read(weight.parts(9).at(0).data());
        }
        for (int field : {11, 12}) {
            for (auto bytes : graph.parts(field)) {
                Message value(bytes), type = value.child(2).child(1), shape = type.child(2);
                Port port{value.text(1), int(type.numbers(1).at(0)), {}, {}, field == 11};
                for (auto each : shape.parts(1)) {
                    Message dimension(each);
                    port.shape.push_back(dimension.numbers(1).empty() ? -1 : dimension.numbers(1)[0]);
                    port.dimension_names.push_back(dimension.text(2));
                }
                ports.push_back(port);
            }
        }
        for (auto bytes : graph.parts(1)) {
            Message node(bytes);
            nodes.push_back({node.text(3), node.text(4), node.text(2), {node.parts(1).begin(), node.parts(1).end()}});
            if (node.text(4) == "Cast") nodes.back().to = node.child(5).numbers(3).at(0);
            for (auto& port : ports) port.is_shape_tensor |= node.text(4) == "Reshape" && node.parts(1)[1] == port.name;
        }
    }

    // A node named "in place" writes its result into its first input, as TensorScatter does.
    char const* aliased(std::string const& output) const {
        for (auto const& node : nodes) {
            if (node.output == output && node.name == "in place") return node.inputs[0].c_str();
        }
        return nullptr;
    }

    // Adds every node's output to the inputs. Throws if their shapes do not fit.
    Tensors compute(Tensors all, bool with_values) const {
        std::map<std::string, int64_t> named;
        for (auto const& port : ports) {
            for (size_t axis = 0; port.is_input && axis < port.shape.size(); ++axis) {
                auto const& name = port.dimension_names[axis];
                int64_t const size = all.at(port.name).shape[axis];
                if (!name.empty() && named.emplace(name, size).first->second != size) {
                    throw std::runtime_error("Dimensions with name " + name + " must be equal");
                }
            }
        }
        auto get = [&](std::string const& name) -> Tensor const& { return (weights.count(name) ? weights : all).at(name); };
        for (auto const& node : nodes) {
            all[node.output] = apply(node.op, get(node.inputs[0]), get(node.inputs.back()), with_values);
            Tensor& y = all[node.output];
            if (node.to) y.type = node.to;
            for (auto& value : y.values) value *= y.type == kHalf && std::abs(value) > 65504 ? INFINITY : 1;
        }
        return all;
    }

  private:
    static Tensor apply(std::string const& op, Tensor const& a, Tensor const& b, bool with_values) {
        auto require = [&](bool fits) { if (!fits) throw std::runtime_error(op + ": dimensions not compatible"); };
        Tensor y{a.type, a.shape};
        if (op == "NonZero") {  // of a vector; the number of columns depends on the data
            for (size_t i = 0; with_values && i < a.values.size(); ++i) {
                if (a.values[i]) y.values.push_back(i);
            }
            return {kInt64, {1, with_values ? int64_t(y.values.size()) : -1}, y.values};
        }
        if (op == "MatMul") {  // by a matrix
            require(a.shape.back() == b.shape[0]);
            y.shape.back() = b.shape[1];
        } else if (op == "Transpose") {  // of a matrix
            std::reverse(y.shape.begin(), y.shape.end());
        } else if (op == "Reshape") {
            y.shape.assign(b.values.begin(), b.values.end());
            auto open = std::find(y.shape.begin(), y.shape.end(), -1);
            if (open != y.shape.end()) *open = volume(a.shape) / -volume(y.shape);
            require(volume(y.shape) == volume(a.shape));
        } else {  // elementwise; `b` may lack leading dimensions
            require(b.shape.size() <= a.shape.size() && std::equal(b.shape.rbegin(), b.shape.rend(), a.shape.rbegin()));
        }
        for (int64_t i = 0, count = with_values ? volume(y.shape) : 0; i < count; ++i) {
            Number value = 0;
            if (op == "MatMul") {
                int64_t const inner = b.shape[0], width = b.shape[1];
                for (int64_t k = 0; k < inner; ++k) value += a.values[i / width * inner + k] * b.values[k * width + i % width];
            } else if (op == "Transpose") {
                value = a.values[i % a.shape[0] * a.shape[1] + i / a.shape[0]];
            } else {
                Number const p = a.values[i], q = b.values[i % b.values.size()];
                value = op == "Add" ? p + q : op == "Sub" ? p - q : op == "Mul" ? p * q : op == "Neg" ? -p
                      : op == "Sqrt" ? std::sqrt(p) : op == "Relu" ? std::max<Number>(p, 0) : op == "Abs" ? std::abs(p) : op == "Not" ? !p
                      : op == "Identity" || op == "Cast" || op == "Reshape" ? p : throw std::runtime_error("no " + op);
            }
            y.values.push_back(value);
        }
        return y;
    }
};

}  // namespace standin
