//! The numbers of the fields of TFLite's tables, for writing files with [`Field`](super::writer::Field).
//!
//! They are written out here, and not taken from `schema.fbs`, so that the tests check that schema too. A union
//! takes two numbers: its tag's, and then its table's.

pub mod model {
    pub const VERSION: usize = 0;
    pub const OPERATOR_CODES: usize = 1;
    pub const SUBGRAPHS: usize = 2;
    pub const BUFFERS: usize = 4;
    pub const SIGNATURES: usize = 7;
}

pub mod operator_code {
    /// The builtin's code as one byte, which is all that early files have.
    pub const SHORT_CODE: usize = 0;
    pub const CUSTOM_CODE: usize = 1;
    pub const CODE: usize = 3;
}

pub mod subgraph {
    pub const TENSORS: usize = 0;
    pub const INPUTS: usize = 1;
    pub const OUTPUTS: usize = 2;
    pub const OPERATORS: usize = 3;
}

pub mod operator {
    pub const CODE_INDEX: usize = 0;
    pub const INPUTS: usize = 1;
    pub const OUTPUTS: usize = 2;
    pub const OPTIONS_TAG: usize = 3;
    pub const CUSTOM_OPTIONS: usize = 5;
    pub const INTERMEDIATES: usize = 8;
    pub const MORE_OPTIONS_TAG: usize = 11;
}

pub mod tensor {
    pub const SHAPE: usize = 0;
    pub const ELEMENT: usize = 1;
    pub const BUFFER: usize = 2;
    pub const NAME: usize = 3;
    pub const QUANTIZATION: usize = 4;
    pub const IS_VARIABLE: usize = 5;
    pub const SPARSITY: usize = 6;
    pub const SHAPE_SIGNATURE: usize = 7;
    pub const HAS_RANK: usize = 8;
    pub const EXTERNAL_BUFFER: usize = 10;
}

pub mod quantization {
    pub const SCALES: usize = 2;
    pub const ZERO_POINTS: usize = 3;
    pub const DETAILS_TAG: usize = 4;
    pub const AXIS: usize = 6;

    // The tags of the details.
    pub const CUSTOM: usize = 1;
    pub const BLOCKWISE: usize = 2;
}

pub mod sparsity {
    pub const TRAVERSAL_ORDER: usize = 0;
    pub const BLOCK_MAP: usize = 1;
    pub const LEVELS: usize = 2;
}

pub mod sparse_level {
    pub const FORMAT: usize = 0;
    pub const DENSE_SIZE: usize = 1;
    pub const SEGMENTS_TAG: usize = 2;
    pub const INDICES_TAG: usize = 4;

    /// The format of a level that is not dense.
    pub const COMPRESSED: usize = 1;

    // The tags of segments and indices.
    pub const INTS: usize = 1;
    pub const BYTES: usize = 3;
}

pub mod buffer {
    pub const DATA: usize = 0;
    pub const OFFSET: usize = 1;
    pub const SIZE: usize = 2;
}

pub mod signature {
    pub const INPUTS: usize = 0;
    pub const OUTPUTS: usize = 1;
    pub const KEY: usize = 2;
    pub const SUBGRAPH: usize = 4;
}
