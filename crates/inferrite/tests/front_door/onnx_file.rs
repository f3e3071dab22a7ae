//! Writes ONNX files of one node, straight in protobuf. The numbers are those of the fields in `onnx.proto`.

/// Where the contents of a weight are.
pub enum Contents<'a> {
    /// In the model's own file.
    Inline(&'a [u8]),
    /// In the file at this location.
    External(&'a str),
}

/// `y = op(x, w)`, where `w` is a weight of `f32[len]`. The input `x` is declared so too if `is_fixed`, and
/// otherwise may have any type and shape.
pub struct OneNode<'a> {
    pub op: &'a str,
    pub len: usize,
    pub contents: Contents<'a>,
    pub is_fixed: bool,
}

/// ONNX's number for `f32`.
const FLOAT: usize = 1;

impl OneNode<'_> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let node = message(1, &[text(1, "x"), text(1, "w"), text(2, "y"), text(4, self.op)]);
        let graph = message(7, &[node, self.initializer(), self.port(11, "x"), self.port(12, "y")]);
        let ir_version = integer(1, 8);
        let opset = message(8, &[integer(2, 17)]);
        [ir_version, graph, opset].concat()
    }

    fn initializer(&self) -> Vec<u8> {
        let contents = match self.contents {
            Contents::Inline(raw_data) => bytes(9, raw_data),
            Contents::External(location) => {
                let is_external = integer(14, 1);
                [message(13, &[text(1, "location"), text(2, location)]), is_external].concat()
            }
        };
        message(5, &[integer(1, self.len), integer(2, FLOAT), text(8, "w"), contents])
    }

    fn port(&self, number: u8, name: &str) -> Vec<u8> {
        if !self.is_fixed {
            return message(number, &[text(1, name)]);
        }
        let shape = message(2, &[message(1, &[integer(1, self.len)])]);
        let tensor_type = message(1, &[integer(1, FLOAT), shape]);
        message(number, &[text(1, name), message(2, &[tensor_type])])
    }
}

fn varint(value: usize) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

fn integer(number: u8, value: usize) -> Vec<u8> {
    [vec![number << 3], varint(value)].concat()
}

fn bytes(number: u8, contents: &[u8]) -> Vec<u8> {
    const LENGTH_DELIMITED: u8 = 2;
    [&[number << 3 | LENGTH_DELIMITED], &varint(contents.len())[..], contents].concat()
}

fn text(number: u8, text: &str) -> Vec<u8> {
    bytes(number, text.as_bytes())
}

fn message(number: u8, fields: &[Vec<u8>]) -> Vec<u8> {
    bytes(number, &fields.concat())
}
