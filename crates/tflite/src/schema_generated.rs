// @generated from crates/tflite/schema.fbs by `cargo xtask codegen`.

const _: () = ::planus::check_version_compatibility("planus-1.3.0");

#[derive(Clone, Copy)]
pub struct ModelRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ModelRef<'a> {
    #[inline]
    pub fn version(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(0, "Model", "version")?.unwrap_or(0))
    }
    #[inline]
    pub fn operator_codes(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::OperatorCodeRef<'a>>>>,
    > {
        self.0.access(1, "Model", "operator_codes")
    }
    #[inline]
    pub fn subgraphs(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::SubgraphRef<'a>>>>,
    > {
        self.0.access(2, "Model", "subgraphs")
    }
    #[inline]
    pub fn buffers(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::BufferRef<'a>>>>,
    > {
        self.0.access(4, "Model", "buffers")
    }
    #[inline]
    pub fn metadata(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::MetadataEntryRef<'a>>>>,
    > {
        self.0.access(6, "Model", "metadata")
    }
    #[inline]
    pub fn signatures(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::SignatureRef<'a>>>>,
    > {
        self.0.access(7, "Model", "signatures")
    }
}

impl<'a> ::planus::TableRead<'a> for ModelRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ModelRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ModelRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ModelRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[ModelRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct OperatorCodeRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> OperatorCodeRef<'a> {
    #[inline]
    pub fn short_code(&self) -> ::planus::Result<i8> {
        ::core::result::Result::Ok(self.0.access(0, "OperatorCode", "short_code")?.unwrap_or(0))
    }
    #[inline]
    pub fn custom_code(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(1, "OperatorCode", "custom_code")
    }
    #[inline]
    pub fn code(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(3, "OperatorCode", "code")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for OperatorCodeRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for OperatorCodeRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[OperatorCodeRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for OperatorCodeRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[OperatorCodeRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct BufferRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> BufferRef<'a> {
    #[inline]
    pub fn data(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "Buffer", "data")
    }
    #[inline]
    pub fn offset(&self) -> ::planus::Result<u64> {
        ::core::result::Result::Ok(self.0.access(1, "Buffer", "offset")?.unwrap_or(0))
    }
    #[inline]
    pub fn size(&self) -> ::planus::Result<u64> {
        ::core::result::Result::Ok(self.0.access(2, "Buffer", "size")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for BufferRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for BufferRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[BufferRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for BufferRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[BufferRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct SubgraphRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SubgraphRef<'a> {
    #[inline]
    pub fn tensors(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::TensorRef<'a>>>>,
    > {
        self.0.access(0, "Subgraph", "tensors")
    }
    #[inline]
    pub fn inputs(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(1, "Subgraph", "inputs")
    }
    #[inline]
    pub fn outputs(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(2, "Subgraph", "outputs")
    }
    #[inline]
    pub fn operators(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::OperatorRef<'a>>>>,
    > {
        self.0.access(3, "Subgraph", "operators")
    }
}

impl<'a> ::planus::TableRead<'a> for SubgraphRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for SubgraphRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[SubgraphRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for SubgraphRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[SubgraphRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct MetadataEntryRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> MetadataEntryRef<'a> {
    #[inline]
    pub fn name(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "MetadataEntry", "name")
    }
    #[inline]
    pub fn buffer(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(1, "MetadataEntry", "buffer")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for MetadataEntryRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for MetadataEntryRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[MetadataEntryRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for MetadataEntryRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[MetadataEntryRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct NamedTensorRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> NamedTensorRef<'a> {
    #[inline]
    pub fn name(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "NamedTensor", "name")
    }
    #[inline]
    pub fn tensor(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(1, "NamedTensor", "tensor")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for NamedTensorRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for NamedTensorRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[NamedTensorRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for NamedTensorRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[NamedTensorRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct SignatureRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SignatureRef<'a> {
    #[inline]
    pub fn inputs(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::NamedTensorRef<'a>>>>,
    > {
        self.0.access(0, "Signature", "inputs")
    }
    #[inline]
    pub fn outputs(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::NamedTensorRef<'a>>>>,
    > {
        self.0.access(1, "Signature", "outputs")
    }
    #[inline]
    pub fn key(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(2, "Signature", "key")
    }
    #[inline]
    pub fn subgraph(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(4, "Signature", "subgraph")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for SignatureRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for SignatureRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[SignatureRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for SignatureRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[SignatureRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorType {
    Float32 = 0,
    Float16 = 1,
    Int32 = 2,
    Uint8 = 3,
    Int64 = 4,
    String = 5,
    Bool = 6,
    Int16 = 7,
    Complex64 = 8,
    Int8 = 9,
    Float64 = 10,
    Complex128 = 11,
    Uint64 = 12,
    Resource = 13,
    Variant = 14,
    Uint32 = 15,
    Uint16 = 16,
    Int4 = 17,
    Bfloat16 = 18,
    Int2 = 19,
    Uint4 = 20,
    Float8E4m3 = 21,
    Float8E5m2 = 22,
}

impl ::core::convert::TryFrom<i8> for TensorType {
    type Error = ::planus::errors::UnknownEnumTagKind;
    #[inline]
    fn try_from(value: i8) -> ::core::result::Result<Self, ::planus::errors::UnknownEnumTagKind> {
        #[allow(clippy::match_single_binding)]
        match value {
            0 => ::core::result::Result::Ok(TensorType::Float32),
            1 => ::core::result::Result::Ok(TensorType::Float16),
            2 => ::core::result::Result::Ok(TensorType::Int32),
            3 => ::core::result::Result::Ok(TensorType::Uint8),
            4 => ::core::result::Result::Ok(TensorType::Int64),
            5 => ::core::result::Result::Ok(TensorType::String),
            6 => ::core::result::Result::Ok(TensorType::Bool),
            7 => ::core::result::Result::Ok(TensorType::Int16),
            8 => ::core::result::Result::Ok(TensorType::Complex64),
            9 => ::core::result::Result::Ok(TensorType::Int8),
            10 => ::core::result::Result::Ok(TensorType::Float64),
            11 => ::core::result::Result::Ok(TensorType::Complex128),
            12 => ::core::result::Result::Ok(TensorType::Uint64),
            13 => ::core::result::Result::Ok(TensorType::Resource),
            14 => ::core::result::Result::Ok(TensorType::Variant),
            15 => ::core::result::Result::Ok(TensorType::Uint32),
            16 => ::core::result::Result::Ok(TensorType::Uint16),
            17 => ::core::result::Result::Ok(TensorType::Int4),
            18 => ::core::result::Result::Ok(TensorType::Bfloat16),
            19 => ::core::result::Result::Ok(TensorType::Int2),
            20 => ::core::result::Result::Ok(TensorType::Uint4),
            21 => ::core::result::Result::Ok(TensorType::Float8E4m3),
            22 => ::core::result::Result::Ok(TensorType::Float8E5m2),
            _ => ::core::result::Result::Err(::planus::errors::UnknownEnumTagKind { tag: value as i128 }),
        }
    }
}

impl<'buf> ::planus::TableRead<'buf> for TensorType {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'buf>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        let n: i8 = ::planus::TableRead::from_buffer(buffer, offset)?;
        ::core::result::Result::Ok(::core::convert::TryInto::try_into(n)?)
    }
}

#[derive(Clone, Copy)]
pub struct TensorRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> TensorRef<'a> {
    #[inline]
    pub fn shape(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(0, "Tensor", "shape")
    }
    #[inline]
    pub fn element(&self) -> ::planus::Result<self::TensorType> {
        ::core::result::Result::Ok(
            self.0.access(1, "Tensor", "element")?.unwrap_or(self::TensorType::Float32),
        )
    }
    #[inline]
    pub fn buffer(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(2, "Tensor", "buffer")?.unwrap_or(0))
    }
    #[inline]
    pub fn name(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(3, "Tensor", "name")
    }
    #[inline]
    pub fn quantization(&self) -> ::planus::Result<::core::option::Option<self::QuantizationRef<'a>>> {
        self.0.access(4, "Tensor", "quantization")
    }
    #[inline]
    pub fn is_variable(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(self.0.access(5, "Tensor", "is_variable")?.unwrap_or(false))
    }
    #[inline]
    pub fn sparsity(&self) -> ::planus::Result<::core::option::Option<self::SparsityRef<'a>>> {
        self.0.access(6, "Tensor", "sparsity")
    }
    #[inline]
    pub fn shape_signature(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(7, "Tensor", "shape_signature")
    }
    #[inline]
    pub fn has_rank(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(self.0.access(8, "Tensor", "has_rank")?.unwrap_or(false))
    }
    #[inline]
    pub fn external_buffer(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(10, "Tensor", "external_buffer")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for TensorRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for TensorRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[TensorRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for TensorRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[TensorRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct QuantizationRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> QuantizationRef<'a> {
    #[inline]
    pub fn scales(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, f32>>> {
        self.0.access(2, "Quantization", "scales")
    }
    #[inline]
    pub fn zero_points(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i64>>> {
        self.0.access(3, "Quantization", "zero_points")
    }
    #[inline]
    pub fn details(&self) -> ::planus::Result<::core::option::Option<self::QuantizationDetailsRef<'a>>> {
        self.0.access_union(4, "Quantization", "details")
    }
    #[inline]
    pub fn axis(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(6, "Quantization", "axis")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for QuantizationRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for QuantizationRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[QuantizationRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for QuantizationRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[QuantizationRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub enum QuantizationDetailsRef<'a> {
    Custom(self::UnreadRef<'a>),
    Blockwise(self::BlockwiseRef<'a>),
    MultiAxis(self::UnreadRef<'a>),
}

impl<'a> ::planus::TableReadUnion<'a> for QuantizationDetailsRef<'a> {
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        tag: u8,
        field_offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        match tag {
            1 => ::core::result::Result::Ok(Self::Custom(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            2 => ::core::result::Result::Ok(Self::Blockwise(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            3 => ::core::result::Result::Ok(Self::MultiAxis(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            _ => ::core::result::Result::Err(::planus::errors::ErrorKind::UnknownUnionTag { tag }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct BlockwiseRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> BlockwiseRef<'a> {
    #[inline]
    pub fn scales(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "Blockwise", "scales")?.unwrap_or(0))
    }
    #[inline]
    pub fn zero_points(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "Blockwise", "zero_points")?.unwrap_or(0))
    }
    #[inline]
    pub fn block_size(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(2, "Blockwise", "block_size")?.unwrap_or(0))
    }
    #[inline]
    pub fn block_shape(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(3, "Blockwise", "block_shape")
    }
}

impl<'a> ::planus::TableRead<'a> for BlockwiseRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for BlockwiseRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[BlockwiseRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for BlockwiseRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[BlockwiseRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct SparsityRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SparsityRef<'a> {
    #[inline]
    pub fn traversal_order(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(0, "Sparsity", "traversal_order")
    }
    #[inline]
    pub fn block_map(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(1, "Sparsity", "block_map")
    }
    #[inline]
    pub fn levels(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::SparseLevelRef<'a>>>>,
    > {
        self.0.access(2, "Sparsity", "levels")
    }
}

impl<'a> ::planus::TableRead<'a> for SparsityRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for SparsityRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[SparsityRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for SparsityRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[SparsityRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LevelFormat {
    Dense = 0,
    Compressed = 1,
}

impl ::core::convert::TryFrom<i8> for LevelFormat {
    type Error = ::planus::errors::UnknownEnumTagKind;
    #[inline]
    fn try_from(value: i8) -> ::core::result::Result<Self, ::planus::errors::UnknownEnumTagKind> {
        #[allow(clippy::match_single_binding)]
        match value {
            0 => ::core::result::Result::Ok(LevelFormat::Dense),
            1 => ::core::result::Result::Ok(LevelFormat::Compressed),
            _ => ::core::result::Result::Err(::planus::errors::UnknownEnumTagKind { tag: value as i128 }),
        }
    }
}

impl<'buf> ::planus::TableRead<'buf> for LevelFormat {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'buf>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        let n: i8 = ::planus::TableRead::from_buffer(buffer, offset)?;
        ::core::result::Result::Ok(::core::convert::TryInto::try_into(n)?)
    }
}

#[derive(Clone, Copy)]
pub struct SparseLevelRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SparseLevelRef<'a> {
    #[inline]
    pub fn format(&self) -> ::planus::Result<self::LevelFormat> {
        ::core::result::Result::Ok(
            self.0.access(0, "SparseLevel", "format")?.unwrap_or(self::LevelFormat::Dense),
        )
    }
    #[inline]
    pub fn dense_size(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "SparseLevel", "dense_size")?.unwrap_or(0))
    }
    #[inline]
    pub fn segments(&self) -> ::planus::Result<::core::option::Option<self::IndicesRef<'a>>> {
        self.0.access_union(2, "SparseLevel", "segments")
    }
    #[inline]
    pub fn indices(&self) -> ::planus::Result<::core::option::Option<self::IndicesRef<'a>>> {
        self.0.access_union(4, "SparseLevel", "indices")
    }
}

impl<'a> ::planus::TableRead<'a> for SparseLevelRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for SparseLevelRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[SparseLevelRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for SparseLevelRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[SparseLevelRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub enum IndicesRef<'a> {
    Ints(self::IntsRef<'a>),
    Shorts(self::ShortsRef<'a>),
    Bytes(self::BytesRef<'a>),
}

impl<'a> ::planus::TableReadUnion<'a> for IndicesRef<'a> {
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        tag: u8,
        field_offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        match tag {
            1 => ::core::result::Result::Ok(Self::Ints(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            2 => ::core::result::Result::Ok(Self::Shorts(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            3 => ::core::result::Result::Ok(Self::Bytes(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            _ => ::core::result::Result::Err(::planus::errors::ErrorKind::UnknownUnionTag { tag }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct IntsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> IntsRef<'a> {
    #[inline]
    pub fn values(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(0, "Ints", "values")
    }
}

impl<'a> ::planus::TableRead<'a> for IntsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for IntsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[IntsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for IntsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[IntsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct ShortsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ShortsRef<'a> {
    #[inline]
    pub fn values(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, u16>>> {
        self.0.access(0, "Shorts", "values")
    }
}

impl<'a> ::planus::TableRead<'a> for ShortsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ShortsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ShortsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ShortsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[ShortsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct BytesRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> BytesRef<'a> {
    #[inline]
    pub fn values(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "Bytes", "values")
    }
}

impl<'a> ::planus::TableRead<'a> for BytesRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for BytesRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[BytesRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for BytesRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[BytesRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct OperatorRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> OperatorRef<'a> {
    #[inline]
    pub fn code_index(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(0, "Operator", "code_index")?.unwrap_or(0))
    }
    #[inline]
    pub fn inputs(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(1, "Operator", "inputs")
    }
    #[inline]
    pub fn outputs(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(2, "Operator", "outputs")
    }
    #[inline]
    pub fn options(&self) -> ::planus::Result<::core::option::Option<self::BuiltinOptionsRef<'a>>> {
        self.0.access_union(3, "Operator", "options")
    }
    #[inline]
    pub fn custom_options(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(5, "Operator", "custom_options")
    }
    #[inline]
    pub fn intermediates(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(8, "Operator", "intermediates")
    }
    #[inline]
    pub fn large_custom_options_offset(&self) -> ::planus::Result<u64> {
        ::core::result::Result::Ok(
            self.0.access(9, "Operator", "large_custom_options_offset")?.unwrap_or(0),
        )
    }
    #[inline]
    pub fn large_custom_options_size(&self) -> ::planus::Result<u64> {
        ::core::result::Result::Ok(
            self.0.access(10, "Operator", "large_custom_options_size")?.unwrap_or(0),
        )
    }
    #[inline]
    pub fn more_options(&self) -> ::planus::Result<::core::option::Option<self::MoreOptionsRef<'a>>> {
        self.0.access_union(11, "Operator", "more_options")
    }
}

impl<'a> ::planus::TableRead<'a> for OperatorRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for OperatorRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[OperatorRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for OperatorRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[OperatorRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    Same = 0,
    Valid = 1,
}

impl ::core::convert::TryFrom<i8> for Padding {
    type Error = ::planus::errors::UnknownEnumTagKind;
    #[inline]
    fn try_from(value: i8) -> ::core::result::Result<Self, ::planus::errors::UnknownEnumTagKind> {
        #[allow(clippy::match_single_binding)]
        match value {
            0 => ::core::result::Result::Ok(Padding::Same),
            1 => ::core::result::Result::Ok(Padding::Valid),
            _ => ::core::result::Result::Err(::planus::errors::UnknownEnumTagKind { tag: value as i128 }),
        }
    }
}

impl<'buf> ::planus::TableRead<'buf> for Padding {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'buf>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        let n: i8 = ::planus::TableRead::from_buffer(buffer, offset)?;
        ::core::result::Result::Ok(::core::convert::TryInto::try_into(n)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    None = 0,
    Relu = 1,
    ReluN1To1 = 2,
    Relu6 = 3,
    Tanh = 4,
    SignBit = 5,
}

impl ::core::convert::TryFrom<i8> for Activation {
    type Error = ::planus::errors::UnknownEnumTagKind;
    #[inline]
    fn try_from(value: i8) -> ::core::result::Result<Self, ::planus::errors::UnknownEnumTagKind> {
        #[allow(clippy::match_single_binding)]
        match value {
            0 => ::core::result::Result::Ok(Activation::None),
            1 => ::core::result::Result::Ok(Activation::Relu),
            2 => ::core::result::Result::Ok(Activation::ReluN1To1),
            3 => ::core::result::Result::Ok(Activation::Relu6),
            4 => ::core::result::Result::Ok(Activation::Tanh),
            5 => ::core::result::Result::Ok(Activation::SignBit),
            _ => ::core::result::Result::Err(::planus::errors::UnknownEnumTagKind { tag: value as i128 }),
        }
    }
}

impl<'buf> ::planus::TableRead<'buf> for Activation {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'buf>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        let n: i8 = ::planus::TableRead::from_buffer(buffer, offset)?;
        ::core::result::Result::Ok(::core::convert::TryInto::try_into(n)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MirrorMode {
    Reflect = 0,
    Symmetric = 1,
}

impl ::core::convert::TryFrom<i8> for MirrorMode {
    type Error = ::planus::errors::UnknownEnumTagKind;
    #[inline]
    fn try_from(value: i8) -> ::core::result::Result<Self, ::planus::errors::UnknownEnumTagKind> {
        #[allow(clippy::match_single_binding)]
        match value {
            0 => ::core::result::Result::Ok(MirrorMode::Reflect),
            1 => ::core::result::Result::Ok(MirrorMode::Symmetric),
            _ => ::core::result::Result::Err(::planus::errors::UnknownEnumTagKind { tag: value as i128 }),
        }
    }
}

impl<'buf> ::planus::TableRead<'buf> for MirrorMode {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'buf>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        let n: i8 = ::planus::TableRead::from_buffer(buffer, offset)?;
        ::core::result::Result::Ok(::core::convert::TryInto::try_into(n)?)
    }
}

#[derive(Clone, Copy)]
pub struct UnreadRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> UnreadRef<'a> {}

impl<'a> ::planus::TableRead<'a> for UnreadRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for UnreadRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[UnreadRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for UnreadRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[UnreadRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct ActivatedOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ActivatedOptionsRef<'a> {
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(0, "ActivatedOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for ActivatedOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ActivatedOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ActivatedOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ActivatedOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[ActivatedOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct FlagOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> FlagOptionsRef<'a> {
    #[inline]
    pub fn value(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(self.0.access(0, "FlagOptions", "value")?.unwrap_or(false))
    }
}

impl<'a> ::planus::TableRead<'a> for FlagOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for FlagOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[FlagOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for FlagOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[FlagOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct NumberOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> NumberOptionsRef<'a> {
    #[inline]
    pub fn value(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "NumberOptions", "value")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for NumberOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for NumberOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[NumberOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for NumberOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[NumberOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct ListOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ListOptionsRef<'a> {
    #[inline]
    pub fn values(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, i32>>> {
        self.0.access(0, "ListOptions", "values")
    }
}

impl<'a> ::planus::TableRead<'a> for ListOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ListOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ListOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ListOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[ListOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct Conv2dOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> Conv2dOptionsRef<'a> {
    #[inline]
    pub fn padding(&self) -> ::planus::Result<self::Padding> {
        ::core::result::Result::Ok(
            self.0.access(0, "Conv2dOptions", "padding")?.unwrap_or(self::Padding::Same),
        )
    }
    #[inline]
    pub fn stride_w(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "Conv2dOptions", "stride_w")?.unwrap_or(0))
    }
    #[inline]
    pub fn stride_h(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(2, "Conv2dOptions", "stride_h")?.unwrap_or(0))
    }
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(3, "Conv2dOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
    #[inline]
    pub fn dilation_w(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(4, "Conv2dOptions", "dilation_w")?.unwrap_or(1))
    }
    #[inline]
    pub fn dilation_h(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(5, "Conv2dOptions", "dilation_h")?.unwrap_or(1))
    }
}

impl<'a> ::planus::TableRead<'a> for Conv2dOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for Conv2dOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[Conv2dOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for Conv2dOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[Conv2dOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct DepthwiseConv2dOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> DepthwiseConv2dOptionsRef<'a> {
    #[inline]
    pub fn padding(&self) -> ::planus::Result<self::Padding> {
        ::core::result::Result::Ok(
            self.0.access(0, "DepthwiseConv2dOptions", "padding")?.unwrap_or(self::Padding::Same),
        )
    }
    #[inline]
    pub fn stride_w(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "DepthwiseConv2dOptions", "stride_w")?.unwrap_or(0))
    }
    #[inline]
    pub fn stride_h(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(2, "DepthwiseConv2dOptions", "stride_h")?.unwrap_or(0))
    }
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(4, "DepthwiseConv2dOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
    #[inline]
    pub fn dilation_w(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(5, "DepthwiseConv2dOptions", "dilation_w")?.unwrap_or(1))
    }
    #[inline]
    pub fn dilation_h(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(6, "DepthwiseConv2dOptions", "dilation_h")?.unwrap_or(1))
    }
}

impl<'a> ::planus::TableRead<'a> for DepthwiseConv2dOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for DepthwiseConv2dOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[DepthwiseConv2dOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for DepthwiseConv2dOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[DepthwiseConv2dOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct Conv3dOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> Conv3dOptionsRef<'a> {
    #[inline]
    pub fn padding(&self) -> ::planus::Result<self::Padding> {
        ::core::result::Result::Ok(
            self.0.access(0, "Conv3dOptions", "padding")?.unwrap_or(self::Padding::Same),
        )
    }
    #[inline]
    pub fn stride_d(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "Conv3dOptions", "stride_d")?.unwrap_or(0))
    }
    #[inline]
    pub fn stride_w(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(2, "Conv3dOptions", "stride_w")?.unwrap_or(0))
    }
    #[inline]
    pub fn stride_h(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(3, "Conv3dOptions", "stride_h")?.unwrap_or(0))
    }
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(4, "Conv3dOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
    #[inline]
    pub fn dilation_d(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(5, "Conv3dOptions", "dilation_d")?.unwrap_or(1))
    }
    #[inline]
    pub fn dilation_w(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(6, "Conv3dOptions", "dilation_w")?.unwrap_or(1))
    }
    #[inline]
    pub fn dilation_h(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(7, "Conv3dOptions", "dilation_h")?.unwrap_or(1))
    }
}

impl<'a> ::planus::TableRead<'a> for Conv3dOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for Conv3dOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[Conv3dOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for Conv3dOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[Conv3dOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct Pool2dOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> Pool2dOptionsRef<'a> {
    #[inline]
    pub fn padding(&self) -> ::planus::Result<self::Padding> {
        ::core::result::Result::Ok(
            self.0.access(0, "Pool2dOptions", "padding")?.unwrap_or(self::Padding::Same),
        )
    }
    #[inline]
    pub fn stride_w(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "Pool2dOptions", "stride_w")?.unwrap_or(0))
    }
    #[inline]
    pub fn stride_h(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(2, "Pool2dOptions", "stride_h")?.unwrap_or(0))
    }
    #[inline]
    pub fn width(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(3, "Pool2dOptions", "width")?.unwrap_or(0))
    }
    #[inline]
    pub fn height(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(4, "Pool2dOptions", "height")?.unwrap_or(0))
    }
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(5, "Pool2dOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for Pool2dOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for Pool2dOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[Pool2dOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for Pool2dOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[Pool2dOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct FullyConnectedOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> FullyConnectedOptionsRef<'a> {
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(0, "FullyConnectedOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
    #[inline]
    pub fn weights_format(&self) -> ::planus::Result<i8> {
        ::core::result::Result::Ok(
            self.0.access(1, "FullyConnectedOptions", "weights_format")?.unwrap_or(0),
        )
    }
    #[inline]
    pub fn keep_dims(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(2, "FullyConnectedOptions", "keep_dims")?.unwrap_or(false),
        )
    }
    #[inline]
    pub fn quant_spec(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(5, "FullyConnectedOptions", "quant_spec")
    }
}

impl<'a> ::planus::TableRead<'a> for FullyConnectedOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for FullyConnectedOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[FullyConnectedOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for FullyConnectedOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[FullyConnectedOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct ResizeBilinearOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ResizeBilinearOptionsRef<'a> {
    #[inline]
    pub fn align_corners(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(2, "ResizeBilinearOptions", "align_corners")?.unwrap_or(false),
        )
    }
    #[inline]
    pub fn half_pixel_centers(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(3, "ResizeBilinearOptions", "half_pixel_centers")?.unwrap_or(false),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for ResizeBilinearOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ResizeBilinearOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ResizeBilinearOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ResizeBilinearOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[ResizeBilinearOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct StridedSliceOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> StridedSliceOptionsRef<'a> {
    #[inline]
    pub fn begin_mask(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "StridedSliceOptions", "begin_mask")?.unwrap_or(0))
    }
    #[inline]
    pub fn end_mask(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "StridedSliceOptions", "end_mask")?.unwrap_or(0))
    }
    #[inline]
    pub fn ellipsis_mask(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(2, "StridedSliceOptions", "ellipsis_mask")?.unwrap_or(0))
    }
    #[inline]
    pub fn new_axis_mask(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(3, "StridedSliceOptions", "new_axis_mask")?.unwrap_or(0))
    }
    #[inline]
    pub fn shrink_axis_mask(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(
            self.0.access(4, "StridedSliceOptions", "shrink_axis_mask")?.unwrap_or(0),
        )
    }
    #[inline]
    pub fn offset(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(self.0.access(5, "StridedSliceOptions", "offset")?.unwrap_or(false))
    }
}

impl<'a> ::planus::TableRead<'a> for StridedSliceOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for StridedSliceOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[StridedSliceOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for StridedSliceOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[StridedSliceOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct SequenceLstmOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SequenceLstmOptionsRef<'a> {
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(0, "SequenceLstmOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
    #[inline]
    pub fn cell_clip(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(1, "SequenceLstmOptions", "cell_clip")?.unwrap_or(0.0))
    }
    #[inline]
    pub fn projection_clip(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(
            self.0.access(2, "SequenceLstmOptions", "projection_clip")?.unwrap_or(0.0),
        )
    }
    #[inline]
    pub fn time_major(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(3, "SequenceLstmOptions", "time_major")?.unwrap_or(false),
        )
    }
    #[inline]
    pub fn diagonal_recurrent_weights(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(5, "SequenceLstmOptions", "diagonal_recurrent_weights")?.unwrap_or(false),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for SequenceLstmOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for SequenceLstmOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[SequenceLstmOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for SequenceLstmOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[SequenceLstmOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct BidirectionalLstmOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> BidirectionalLstmOptionsRef<'a> {
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(0, "BidirectionalLstmOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
    #[inline]
    pub fn cell_clip(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(
            self.0.access(1, "BidirectionalLstmOptions", "cell_clip")?.unwrap_or(0.0),
        )
    }
    #[inline]
    pub fn projection_clip(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(
            self.0.access(2, "BidirectionalLstmOptions", "projection_clip")?.unwrap_or(0.0),
        )
    }
    #[inline]
    pub fn merge_outputs(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(3, "BidirectionalLstmOptions", "merge_outputs")?.unwrap_or(false),
        )
    }
    #[inline]
    pub fn time_major(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(4, "BidirectionalLstmOptions", "time_major")?.unwrap_or(true),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for BidirectionalLstmOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for BidirectionalLstmOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location(
                "[BidirectionalLstmOptionsRef]",
                "get",
                buffer.offset_from_start,
            )
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for BidirectionalLstmOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[BidirectionalLstmOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct BatchMatMulOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> BatchMatMulOptionsRef<'a> {
    #[inline]
    pub fn transpose_a(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(0, "BatchMatMulOptions", "transpose_a")?.unwrap_or(false),
        )
    }
    #[inline]
    pub fn transpose_b(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(1, "BatchMatMulOptions", "transpose_b")?.unwrap_or(false),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for BatchMatMulOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for BatchMatMulOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[BatchMatMulOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for BatchMatMulOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[BatchMatMulOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct BucketizeOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> BucketizeOptionsRef<'a> {
    #[inline]
    pub fn boundaries(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, f32>>> {
        self.0.access(0, "BucketizeOptions", "boundaries")
    }
}

impl<'a> ::planus::TableRead<'a> for BucketizeOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for BucketizeOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[BucketizeOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for BucketizeOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[BucketizeOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct CompositeOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> CompositeOptionsRef<'a> {
    #[inline]
    pub fn decomposition(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "CompositeOptions", "decomposition")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for CompositeOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for CompositeOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[CompositeOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for CompositeOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[CompositeOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct ConcatenationOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ConcatenationOptionsRef<'a> {
    #[inline]
    pub fn axis(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "ConcatenationOptions", "axis")?.unwrap_or(0))
    }
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(1, "ConcatenationOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for ConcatenationOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ConcatenationOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ConcatenationOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ConcatenationOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[ConcatenationOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct CumsumOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> CumsumOptionsRef<'a> {
    #[inline]
    pub fn exclusive(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(self.0.access(0, "CumsumOptions", "exclusive")?.unwrap_or(false))
    }
    #[inline]
    pub fn reverse(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(self.0.access(1, "CumsumOptions", "reverse")?.unwrap_or(false))
    }
}

impl<'a> ::planus::TableRead<'a> for CumsumOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for CumsumOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[CumsumOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for CumsumOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[CumsumOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct FakeQuantOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> FakeQuantOptionsRef<'a> {
    #[inline]
    pub fn min(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(0, "FakeQuantOptions", "min")?.unwrap_or(0.0))
    }
    #[inline]
    pub fn max(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(1, "FakeQuantOptions", "max")?.unwrap_or(0.0))
    }
    #[inline]
    pub fn bits(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(2, "FakeQuantOptions", "bits")?.unwrap_or(0))
    }
    #[inline]
    pub fn narrow_range(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(self.0.access(3, "FakeQuantOptions", "narrow_range")?.unwrap_or(false))
    }
}

impl<'a> ::planus::TableRead<'a> for FakeQuantOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for FakeQuantOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[FakeQuantOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for FakeQuantOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[FakeQuantOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct GatherOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> GatherOptionsRef<'a> {
    #[inline]
    pub fn axis(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "GatherOptions", "axis")?.unwrap_or(0))
    }
    #[inline]
    pub fn batch_dims(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "GatherOptions", "batch_dims")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for GatherOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for GatherOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[GatherOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for GatherOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[GatherOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct IfOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> IfOptionsRef<'a> {
    #[inline]
    pub fn then(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "IfOptions", "then")?.unwrap_or(0))
    }
    #[inline]
    pub fn otherwise(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "IfOptions", "otherwise")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for IfOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for IfOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[IfOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for IfOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[IfOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct LeakyReluOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> LeakyReluOptionsRef<'a> {
    #[inline]
    pub fn alpha(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(0, "LeakyReluOptions", "alpha")?.unwrap_or(0.0))
    }
}

impl<'a> ::planus::TableRead<'a> for LeakyReluOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for LeakyReluOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[LeakyReluOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for LeakyReluOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[LeakyReluOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct LocalResponseOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> LocalResponseOptionsRef<'a> {
    #[inline]
    pub fn radius(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "LocalResponseOptions", "radius")?.unwrap_or(0))
    }
    #[inline]
    pub fn bias(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(1, "LocalResponseOptions", "bias")?.unwrap_or(0.0))
    }
    #[inline]
    pub fn alpha(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(2, "LocalResponseOptions", "alpha")?.unwrap_or(0.0))
    }
    #[inline]
    pub fn beta(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(3, "LocalResponseOptions", "beta")?.unwrap_or(0.0))
    }
}

impl<'a> ::planus::TableRead<'a> for LocalResponseOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for LocalResponseOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[LocalResponseOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for LocalResponseOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[LocalResponseOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct LstmOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> LstmOptionsRef<'a> {
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(0, "LstmOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
    #[inline]
    pub fn cell_clip(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(1, "LstmOptions", "cell_clip")?.unwrap_or(0.0))
    }
    #[inline]
    pub fn projection_clip(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(2, "LstmOptions", "projection_clip")?.unwrap_or(0.0))
    }
    #[inline]
    pub fn kernel(&self) -> ::planus::Result<i8> {
        ::core::result::Result::Ok(self.0.access(3, "LstmOptions", "kernel")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for LstmOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for LstmOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[LstmOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for LstmOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[LstmOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct MirrorPadOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> MirrorPadOptionsRef<'a> {
    #[inline]
    pub fn mode(&self) -> ::planus::Result<self::MirrorMode> {
        ::core::result::Result::Ok(
            self.0.access(0, "MirrorPadOptions", "mode")?.unwrap_or(self::MirrorMode::Reflect),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for MirrorPadOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for MirrorPadOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[MirrorPadOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for MirrorPadOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[MirrorPadOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct PackOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> PackOptionsRef<'a> {
    #[inline]
    pub fn axis(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "PackOptions", "axis")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for PackOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for PackOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[PackOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for PackOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[PackOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct ResizeNearestOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ResizeNearestOptionsRef<'a> {
    #[inline]
    pub fn align_corners(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(0, "ResizeNearestOptions", "align_corners")?.unwrap_or(false),
        )
    }
    #[inline]
    pub fn half_pixel_centers(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(1, "ResizeNearestOptions", "half_pixel_centers")?.unwrap_or(false),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for ResizeNearestOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ResizeNearestOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ResizeNearestOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ResizeNearestOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[ResizeNearestOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct ReverseSequenceOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ReverseSequenceOptionsRef<'a> {
    #[inline]
    pub fn sequence_axis(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(
            self.0.access(0, "ReverseSequenceOptions", "sequence_axis")?.unwrap_or(0),
        )
    }
    #[inline]
    pub fn batch_axis(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "ReverseSequenceOptions", "batch_axis")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for ReverseSequenceOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ReverseSequenceOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ReverseSequenceOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ReverseSequenceOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[ReverseSequenceOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct SequenceRnnOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SequenceRnnOptionsRef<'a> {
    #[inline]
    pub fn time_major(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(self.0.access(0, "SequenceRnnOptions", "time_major")?.unwrap_or(false))
    }
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(1, "SequenceRnnOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
    #[inline]
    pub fn merge_outputs(&self) -> ::planus::Result<bool> {
        ::core::result::Result::Ok(
            self.0.access(2, "SequenceRnnOptions", "merge_outputs")?.unwrap_or(false),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for SequenceRnnOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for SequenceRnnOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[SequenceRnnOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for SequenceRnnOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[SequenceRnnOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct SoftmaxOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SoftmaxOptionsRef<'a> {
    #[inline]
    pub fn beta(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(0, "SoftmaxOptions", "beta")?.unwrap_or(0.0))
    }
}

impl<'a> ::planus::TableRead<'a> for SoftmaxOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for SoftmaxOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[SoftmaxOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for SoftmaxOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[SoftmaxOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct SvdfOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SvdfOptionsRef<'a> {
    #[inline]
    pub fn rank(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "SvdfOptions", "rank")?.unwrap_or(0))
    }
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(1, "SvdfOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for SvdfOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for SvdfOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[SvdfOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for SvdfOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[SvdfOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct TransposeConvOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> TransposeConvOptionsRef<'a> {
    #[inline]
    pub fn padding(&self) -> ::planus::Result<self::Padding> {
        ::core::result::Result::Ok(
            self.0.access(0, "TransposeConvOptions", "padding")?.unwrap_or(self::Padding::Same),
        )
    }
    #[inline]
    pub fn stride_w(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "TransposeConvOptions", "stride_w")?.unwrap_or(0))
    }
    #[inline]
    pub fn stride_h(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(2, "TransposeConvOptions", "stride_h")?.unwrap_or(0))
    }
    #[inline]
    pub fn activation(&self) -> ::planus::Result<self::Activation> {
        ::core::result::Result::Ok(
            self.0.access(3, "TransposeConvOptions", "activation")?.unwrap_or(self::Activation::None),
        )
    }
}

impl<'a> ::planus::TableRead<'a> for TransposeConvOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for TransposeConvOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[TransposeConvOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for TransposeConvOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| {
            error_kind.with_error_location("[TransposeConvOptionsRef]", "read_as_root", 0)
        })
    }
}

#[derive(Clone, Copy)]
pub struct VarHandleOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> VarHandleOptionsRef<'a> {
    #[inline]
    pub fn container(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "VarHandleOptions", "container")
    }
    #[inline]
    pub fn name(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(1, "VarHandleOptions", "name")
    }
}

impl<'a> ::planus::TableRead<'a> for VarHandleOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for VarHandleOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[VarHandleOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for VarHandleOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[VarHandleOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct WhileOptionsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> WhileOptionsRef<'a> {
    #[inline]
    pub fn condition(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(0, "WhileOptions", "condition")?.unwrap_or(0))
    }
    #[inline]
    pub fn body(&self) -> ::planus::Result<i32> {
        ::core::result::Result::Ok(self.0.access(1, "WhileOptions", "body")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for WhileOptionsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for WhileOptionsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[WhileOptionsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for WhileOptionsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[WhileOptionsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub enum BuiltinOptionsRef<'a> {
    Conv2d(self::Conv2dOptionsRef<'a>),
    DepthwiseConv2d(self::DepthwiseConv2dOptionsRef<'a>),
    ConcatEmbeddings(self::UnreadRef<'a>),
    LshProjection(self::UnreadRef<'a>),
    Pool2d(self::Pool2dOptionsRef<'a>),
    Svdf(self::SvdfOptionsRef<'a>),
    Rnn(self::ActivatedOptionsRef<'a>),
    FullyConnected(self::FullyConnectedOptionsRef<'a>),
    Softmax(self::SoftmaxOptionsRef<'a>),
    Concatenation(self::ConcatenationOptionsRef<'a>),
    Add(self::ActivatedOptionsRef<'a>),
    L2Norm(self::ActivatedOptionsRef<'a>),
    LocalResponseNormalization(self::LocalResponseOptionsRef<'a>),
    Lstm(self::LstmOptionsRef<'a>),
    ResizeBilinear(self::ResizeBilinearOptionsRef<'a>),
    Call(self::UnreadRef<'a>),
    Reshape(self::ListOptionsRef<'a>),
    SkipGram(self::UnreadRef<'a>),
    SpaceToDepth(self::NumberOptionsRef<'a>),
    EmbeddingLookupSparse(self::UnreadRef<'a>),
    Mul(self::ActivatedOptionsRef<'a>),
    Pad(self::UnreadRef<'a>),
    Gather(self::GatherOptionsRef<'a>),
    BatchToSpaceNd(self::UnreadRef<'a>),
    SpaceToBatchNd(self::UnreadRef<'a>),
    Transpose(self::UnreadRef<'a>),
    Reducer(self::FlagOptionsRef<'a>),
    Sub(self::ActivatedOptionsRef<'a>),
    Div(self::ActivatedOptionsRef<'a>),
    Squeeze(self::ListOptionsRef<'a>),
    SequenceRnn(self::SequenceRnnOptionsRef<'a>),
    StridedSlice(self::StridedSliceOptionsRef<'a>),
    Exp(self::UnreadRef<'a>),
    TopKv2(self::UnreadRef<'a>),
    Split(self::UnreadRef<'a>),
    LogSoftmax(self::UnreadRef<'a>),
    Cast(self::UnreadRef<'a>),
    Dequantize(self::UnreadRef<'a>),
    MaximumMinimum(self::UnreadRef<'a>),
    ArgMax(self::UnreadRef<'a>),
    Less(self::UnreadRef<'a>),
    Neg(self::UnreadRef<'a>),
    PadV2(self::UnreadRef<'a>),
    Greater(self::UnreadRef<'a>),
    GreaterEqual(self::UnreadRef<'a>),
    LessEqual(self::UnreadRef<'a>),
    Select(self::UnreadRef<'a>),
    Slice(self::UnreadRef<'a>),
    TransposeConv(self::TransposeConvOptionsRef<'a>),
    SparseToDense(self::UnreadRef<'a>),
    Tile(self::UnreadRef<'a>),
    ExpandDims(self::UnreadRef<'a>),
    Equal(self::UnreadRef<'a>),
    NotEqual(self::UnreadRef<'a>),
    Shape(self::UnreadRef<'a>),
    Pow(self::UnreadRef<'a>),
    ArgMin(self::UnreadRef<'a>),
    FakeQuant(self::FakeQuantOptionsRef<'a>),
    Pack(self::PackOptionsRef<'a>),
    LogicalOr(self::UnreadRef<'a>),
    OneHot(self::NumberOptionsRef<'a>),
    LogicalAnd(self::UnreadRef<'a>),
    LogicalNot(self::UnreadRef<'a>),
    Unpack(self::PackOptionsRef<'a>),
    FloorDiv(self::UnreadRef<'a>),
    Square(self::UnreadRef<'a>),
    ZerosLike(self::UnreadRef<'a>),
    Fill(self::UnreadRef<'a>),
    BidirectionalSequenceLstm(self::BidirectionalLstmOptionsRef<'a>),
    BidirectionalSequenceRnn(self::SequenceRnnOptionsRef<'a>),
    UnidirectionalSequenceLstm(self::SequenceLstmOptionsRef<'a>),
    FloorMod(self::UnreadRef<'a>),
    Range(self::UnreadRef<'a>),
    ResizeNearestNeighbor(self::ResizeNearestOptionsRef<'a>),
    LeakyRelu(self::LeakyReluOptionsRef<'a>),
    SquaredDifference(self::UnreadRef<'a>),
    MirrorPad(self::MirrorPadOptionsRef<'a>),
    Abs(self::UnreadRef<'a>),
    SplitV(self::UnreadRef<'a>),
    Unique(self::UnreadRef<'a>),
    ReverseV2(self::UnreadRef<'a>),
    AddN(self::UnreadRef<'a>),
    GatherNd(self::UnreadRef<'a>),
    Cos(self::UnreadRef<'a>),
    Where(self::UnreadRef<'a>),
    Rank(self::UnreadRef<'a>),
    ReverseSequence(self::ReverseSequenceOptionsRef<'a>),
    MatrixDiag(self::UnreadRef<'a>),
    Quantize(self::UnreadRef<'a>),
    MatrixSetDiag(self::UnreadRef<'a>),
    HardSwish(self::UnreadRef<'a>),
    If(self::IfOptionsRef<'a>),
    While(self::WhileOptionsRef<'a>),
    DepthToSpace(self::NumberOptionsRef<'a>),
    NonMaxSuppressionV4(self::UnreadRef<'a>),
    NonMaxSuppressionV5(self::UnreadRef<'a>),
    ScatterNd(self::UnreadRef<'a>),
    SelectV2(self::UnreadRef<'a>),
    Densify(self::UnreadRef<'a>),
    SegmentSum(self::UnreadRef<'a>),
    BatchMatMul(self::BatchMatMulOptionsRef<'a>),
    Cumsum(self::CumsumOptionsRef<'a>),
    CallOnce(self::NumberOptionsRef<'a>),
    BroadcastTo(self::UnreadRef<'a>),
    Rfft2d(self::UnreadRef<'a>),
    Conv3d(self::Conv3dOptionsRef<'a>),
    Hashtable(self::UnreadRef<'a>),
    HashtableFind(self::UnreadRef<'a>),
    HashtableImport(self::UnreadRef<'a>),
    HashtableSize(self::UnreadRef<'a>),
    VarHandle(self::VarHandleOptionsRef<'a>),
    ReadVariable(self::UnreadRef<'a>),
    AssignVariable(self::UnreadRef<'a>),
    Random(self::UnreadRef<'a>),
    Bucketize(self::BucketizeOptionsRef<'a>),
    Gelu(self::FlagOptionsRef<'a>),
}

impl<'a> ::planus::TableReadUnion<'a> for BuiltinOptionsRef<'a> {
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        tag: u8,
        field_offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        match tag {
            1 => ::core::result::Result::Ok(Self::Conv2d(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            2 => ::core::result::Result::Ok(Self::DepthwiseConv2d(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            3 => ::core::result::Result::Ok(Self::ConcatEmbeddings(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            4 => ::core::result::Result::Ok(Self::LshProjection(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            5 => ::core::result::Result::Ok(Self::Pool2d(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            6 => ::core::result::Result::Ok(Self::Svdf(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            7 => ::core::result::Result::Ok(Self::Rnn(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            8 => ::core::result::Result::Ok(Self::FullyConnected(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            9 => ::core::result::Result::Ok(Self::Softmax(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            10 => ::core::result::Result::Ok(Self::Concatenation(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            11 => ::core::result::Result::Ok(Self::Add(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            12 => ::core::result::Result::Ok(Self::L2Norm(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            13 => ::core::result::Result::Ok(Self::LocalResponseNormalization(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            14 => ::core::result::Result::Ok(Self::Lstm(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            15 => ::core::result::Result::Ok(Self::ResizeBilinear(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            16 => ::core::result::Result::Ok(Self::Call(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            17 => ::core::result::Result::Ok(Self::Reshape(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            18 => ::core::result::Result::Ok(Self::SkipGram(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            19 => ::core::result::Result::Ok(Self::SpaceToDepth(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            20 => ::core::result::Result::Ok(Self::EmbeddingLookupSparse(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            21 => ::core::result::Result::Ok(Self::Mul(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            22 => ::core::result::Result::Ok(Self::Pad(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            23 => ::core::result::Result::Ok(Self::Gather(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            24 => ::core::result::Result::Ok(Self::BatchToSpaceNd(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            25 => ::core::result::Result::Ok(Self::SpaceToBatchNd(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            26 => ::core::result::Result::Ok(Self::Transpose(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            27 => ::core::result::Result::Ok(Self::Reducer(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            28 => ::core::result::Result::Ok(Self::Sub(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            29 => ::core::result::Result::Ok(Self::Div(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            30 => ::core::result::Result::Ok(Self::Squeeze(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            31 => ::core::result::Result::Ok(Self::SequenceRnn(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            32 => ::core::result::Result::Ok(Self::StridedSlice(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            33 => ::core::result::Result::Ok(Self::Exp(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            34 => ::core::result::Result::Ok(Self::TopKv2(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            35 => ::core::result::Result::Ok(Self::Split(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            36 => ::core::result::Result::Ok(Self::LogSoftmax(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            37 => ::core::result::Result::Ok(Self::Cast(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            38 => ::core::result::Result::Ok(Self::Dequantize(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            39 => ::core::result::Result::Ok(Self::MaximumMinimum(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            40 => ::core::result::Result::Ok(Self::ArgMax(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            41 => ::core::result::Result::Ok(Self::Less(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            42 => ::core::result::Result::Ok(Self::Neg(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            43 => ::core::result::Result::Ok(Self::PadV2(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            44 => ::core::result::Result::Ok(Self::Greater(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            45 => ::core::result::Result::Ok(Self::GreaterEqual(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            46 => ::core::result::Result::Ok(Self::LessEqual(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            47 => ::core::result::Result::Ok(Self::Select(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            48 => ::core::result::Result::Ok(Self::Slice(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            49 => ::core::result::Result::Ok(Self::TransposeConv(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            50 => ::core::result::Result::Ok(Self::SparseToDense(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            51 => ::core::result::Result::Ok(Self::Tile(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            52 => ::core::result::Result::Ok(Self::ExpandDims(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            53 => ::core::result::Result::Ok(Self::Equal(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            54 => ::core::result::Result::Ok(Self::NotEqual(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            55 => ::core::result::Result::Ok(Self::Shape(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            56 => ::core::result::Result::Ok(Self::Pow(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            57 => ::core::result::Result::Ok(Self::ArgMin(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            58 => ::core::result::Result::Ok(Self::FakeQuant(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            59 => ::core::result::Result::Ok(Self::Pack(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            60 => ::core::result::Result::Ok(Self::LogicalOr(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            61 => ::core::result::Result::Ok(Self::OneHot(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            62 => ::core::result::Result::Ok(Self::LogicalAnd(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            63 => ::core::result::Result::Ok(Self::LogicalNot(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            64 => ::core::result::Result::Ok(Self::Unpack(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            65 => ::core::result::Result::Ok(Self::FloorDiv(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            66 => ::core::result::Result::Ok(Self::Square(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            67 => ::core::result::Result::Ok(Self::ZerosLike(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            68 => ::core::result::Result::Ok(Self::Fill(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            69 => ::core::result::Result::Ok(Self::BidirectionalSequenceLstm(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            70 => ::core::result::Result::Ok(Self::BidirectionalSequenceRnn(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            71 => ::core::result::Result::Ok(Self::UnidirectionalSequenceLstm(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            72 => ::core::result::Result::Ok(Self::FloorMod(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            73 => ::core::result::Result::Ok(Self::Range(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            74 => ::core::result::Result::Ok(Self::ResizeNearestNeighbor(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            75 => ::core::result::Result::Ok(Self::LeakyRelu(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            76 => ::core::result::Result::Ok(Self::SquaredDifference(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            77 => ::core::result::Result::Ok(Self::MirrorPad(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            78 => ::core::result::Result::Ok(Self::Abs(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            79 => ::core::result::Result::Ok(Self::SplitV(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            80 => ::core::result::Result::Ok(Self::Unique(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            81 => ::core::result::Result::Ok(Self::ReverseV2(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            82 => ::core::result::Result::Ok(Self::AddN(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            83 => ::core::result::Result::Ok(Self::GatherNd(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            84 => ::core::result::Result::Ok(Self::Cos(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            85 => ::core::result::Result::Ok(Self::Where(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            86 => ::core::result::Result::Ok(Self::Rank(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            87 => ::core::result::Result::Ok(Self::ReverseSequence(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            88 => ::core::result::Result::Ok(Self::MatrixDiag(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            89 => ::core::result::Result::Ok(Self::Quantize(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            90 => ::core::result::Result::Ok(Self::MatrixSetDiag(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            91 => ::core::result::Result::Ok(Self::HardSwish(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            92 => ::core::result::Result::Ok(Self::If(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            93 => ::core::result::Result::Ok(Self::While(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            94 => ::core::result::Result::Ok(Self::DepthToSpace(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            95 => ::core::result::Result::Ok(Self::NonMaxSuppressionV4(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            96 => ::core::result::Result::Ok(Self::NonMaxSuppressionV5(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            97 => ::core::result::Result::Ok(Self::ScatterNd(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            98 => ::core::result::Result::Ok(Self::SelectV2(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            99 => ::core::result::Result::Ok(Self::Densify(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            100 => ::core::result::Result::Ok(Self::SegmentSum(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            101 => ::core::result::Result::Ok(Self::BatchMatMul(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            102 => ::core::result::Result::Ok(Self::Cumsum(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            103 => ::core::result::Result::Ok(Self::CallOnce(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            104 => ::core::result::Result::Ok(Self::BroadcastTo(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            105 => ::core::result::Result::Ok(Self::Rfft2d(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            106 => ::core::result::Result::Ok(Self::Conv3d(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            107 => ::core::result::Result::Ok(Self::Hashtable(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            108 => ::core::result::Result::Ok(Self::HashtableFind(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            109 => ::core::result::Result::Ok(Self::HashtableImport(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            110 => ::core::result::Result::Ok(Self::HashtableSize(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            111 => ::core::result::Result::Ok(Self::VarHandle(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            112 => ::core::result::Result::Ok(Self::ReadVariable(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            113 => ::core::result::Result::Ok(Self::AssignVariable(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            114 => ::core::result::Result::Ok(Self::Random(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            115 => ::core::result::Result::Ok(Self::Bucketize(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            116 => ::core::result::Result::Ok(Self::Gelu(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            _ => ::core::result::Result::Err(::planus::errors::ErrorKind::UnknownUnionTag { tag }),
        }
    }
}

#[derive(Clone, Copy)]
pub enum MoreOptionsRef<'a> {
    StablehloConcatenate(self::UnreadRef<'a>),
    StablehloBroadcastInDim(self::UnreadRef<'a>),
    StablehloSlice(self::UnreadRef<'a>),
    StablehloConvolution(self::UnreadRef<'a>),
    StablehloCustomCall(self::UnreadRef<'a>),
    StablehloReduce(self::UnreadRef<'a>),
    StablehloScatter(self::UnreadRef<'a>),
    StablehloCompare(self::UnreadRef<'a>),
    StablehloDynamicSlice(self::UnreadRef<'a>),
    StablehloPad(self::UnreadRef<'a>),
    StablehloIota(self::UnreadRef<'a>),
    StablehloDotGeneral(self::UnreadRef<'a>),
    StablehloReduceWindow(self::UnreadRef<'a>),
    StablehloSort(self::UnreadRef<'a>),
    StablehloWhile(self::UnreadRef<'a>),
    StablehloGather(self::UnreadRef<'a>),
    StablehloTranspose(self::UnreadRef<'a>),
    Dilate(self::UnreadRef<'a>),
    StablehloRngBitGenerator(self::UnreadRef<'a>),
    ReduceWindow(self::UnreadRef<'a>),
    StablehloComposite(self::CompositeOptionsRef<'a>),
}

impl<'a> ::planus::TableReadUnion<'a> for MoreOptionsRef<'a> {
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        tag: u8,
        field_offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        match tag {
            1 => ::core::result::Result::Ok(Self::StablehloConcatenate(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            2 => ::core::result::Result::Ok(Self::StablehloBroadcastInDim(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            3 => ::core::result::Result::Ok(Self::StablehloSlice(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            4 => ::core::result::Result::Ok(Self::StablehloConvolution(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            5 => ::core::result::Result::Ok(Self::StablehloCustomCall(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            6 => ::core::result::Result::Ok(Self::StablehloReduce(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            7 => ::core::result::Result::Ok(Self::StablehloScatter(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            8 => ::core::result::Result::Ok(Self::StablehloCompare(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            9 => ::core::result::Result::Ok(Self::StablehloDynamicSlice(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            10 => ::core::result::Result::Ok(Self::StablehloPad(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            11 => ::core::result::Result::Ok(Self::StablehloIota(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            12 => ::core::result::Result::Ok(Self::StablehloDotGeneral(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            13 => ::core::result::Result::Ok(Self::StablehloReduceWindow(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            14 => ::core::result::Result::Ok(Self::StablehloSort(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            15 => ::core::result::Result::Ok(Self::StablehloWhile(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            16 => ::core::result::Result::Ok(Self::StablehloGather(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            17 => ::core::result::Result::Ok(Self::StablehloTranspose(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            18 => ::core::result::Result::Ok(Self::Dilate(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            19 => ::core::result::Result::Ok(Self::StablehloRngBitGenerator(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            20 => ::core::result::Result::Ok(Self::ReduceWindow(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            21 => ::core::result::Result::Ok(Self::StablehloComposite(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            _ => ::core::result::Result::Err(::planus::errors::ErrorKind::UnknownUnionTag { tag }),
        }
    }
}
