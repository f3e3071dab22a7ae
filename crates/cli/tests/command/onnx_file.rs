//! Writes small ONNX files, straight in protobuf. The numbers are those of the fields in `onnx.proto`.

/// ONNX's numbers for the types of elements.
pub const FLOAT: u8 = 1;
pub const UINT8: u8 = 2;
pub const INT64: u8 = 7;

/// The name of the first layer of [`dense_model`], with everything that needs escaping in HTML or Graphviz.
pub const HOSTILE_NAME: &str = "\"]; <script>alert('x')</script> \\N &lt;";

/// A protobuf field that holds a small number.
pub fn integer(number: u8, value: u8) -> Vec<u8> {
    vec![number << 3, value]
}

/// A protobuf field that holds text or a message. Its length always takes two bytes.
pub fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    let length = contents.len();
    [&[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8], contents].concat()
}

/// A file of opset 17, whose graph has these nodes, initializers, inputs and outputs.
pub fn model_file(graph: &[Vec<u8>]) -> Vec<u8> {
    [integer(1, 8), field(7, &graph.concat()), field(8, &integer(2, 17))].concat()
}

/// A model's file with these keys and values added to its `metadata_props`.
#[cfg(feature = "media")]
pub fn with_properties(model: &[u8], properties: &[(&str, &str)]) -> Vec<u8> {
    let entry = |(key, value): &(&str, &str)| {
        field(14, &[field(1, key.as_bytes()), field(2, value.as_bytes())].concat())
    };
    model.iter().copied().chain(properties.iter().flat_map(entry)).collect()
}

/// A node. `more` is any further field, such as its name or an attribute.
pub fn node(op: &str, inputs: &[&str], output: &str, more: &[u8]) -> Vec<u8> {
    let inputs: Vec<_> = inputs.iter().flat_map(|input| field(1, input.as_bytes())).collect();
    field(1, &[inputs, field(2, output.as_bytes()), field(4, op.as_bytes()), more.into()].concat())
}

/// An input. A dimension that is not a number is dynamic.
pub fn input(name: &str, element: u8, shape: &str) -> Vec<u8> {
    let dim =
        |dim: &str| field(1, &dim.parse().map_or_else(|_| field(2, dim.as_bytes()), |size| integer(1, size)));
    let shape: Vec<_> = shape.split('x').flat_map(dim).collect();
    port(11, name, &[integer(1, element), field(2, &shape)].concat())
}

/// An output of floats, whose shape is not declared.
pub fn output(name: &str) -> Vec<u8> {
    port(12, name, &integer(1, FLOAT))
}

/// An output that declares only its name.
pub fn untyped_output(name: &str) -> Vec<u8> {
    field(12, &field(1, name.as_bytes()))
}

fn port(number: u8, name: &str, tensor_type: &[u8]) -> Vec<u8> {
    field(number, &[field(1, name.as_bytes()), field(2, &field(1, tensor_type))].concat())
}

/// `out:0 = activation(in/x:0 [batch, 2] x w)`, where the product is named `../../up` and `w` is [`weights`].
pub fn dense_model(activation: &str) -> Vec<u8> {
    dense_model_with(activation, &field(9, &weights()))
}

/// [`dense_model`] with a ReLU, and with its weights in the file `location`.
pub fn dense_model_with_external_data(location: &str) -> Vec<u8> {
    let entry = field(13, &[field(1, b"location"), field(2, location.as_bytes())].concat());
    let is_external = integer(14, 1);
    dense_model_with("Relu", &[entry, is_external].concat())
}

fn dense_model_with(activation: &str, weight_contents: &[u8]) -> Vec<u8> {
    let named = |name: &str| field(3, name.as_bytes());
    let weight = [&integer(1, 2), &integer(1, 2), &integer(2, FLOAT), &field(8, b"w"), weight_contents];
    model_file(&[
        node("MatMul", &["in/x:0", "w"], "../../up", &named(HOSTILE_NAME)),
        node(activation, &["../../up"], "out:0", &named("last")),
        field(5, &weight.concat()),
        input("in/x:0", FLOAT, "batchx2"),
        output("out:0"),
    ])
}

/// The bytes of `[[1, -1], [2, -2]]`.
pub fn weights() -> Vec<u8> {
    [1.0f32, -1.0, 2.0, -2.0].iter().flat_map(|weight| weight.to_le_bytes()).collect()
}
