// @generated from crates/media/metadata.fbs by `cargo xtask codegen`.

const _: () = ::planus::check_version_compatibility("planus-1.3.0");

#[derive(Clone, Copy)]
pub struct ModelRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ModelRef<'a> {
    #[inline]
    pub fn name(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "Model", "name")
    }
    #[inline]
    pub fn description(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(1, "Model", "description")
    }
    #[inline]
    pub fn version(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(2, "Model", "version")
    }
    #[inline]
    pub fn subgraphs(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::SubgraphRef<'a>>>>,
    > {
        self.0.access(3, "Model", "subgraphs")
    }
    #[inline]
    pub fn author(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(4, "Model", "author")
    }
    #[inline]
    pub fn license(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(5, "Model", "license")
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
pub struct SubgraphRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> SubgraphRef<'a> {
    #[inline]
    pub fn inputs(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::TensorRef<'a>>>>,
    > {
        self.0.access(2, "Subgraph", "inputs")
    }
    #[inline]
    pub fn outputs(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::TensorRef<'a>>>>,
    > {
        self.0.access(3, "Subgraph", "outputs")
    }
    #[inline]
    pub fn custom_entries(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::CustomEntryRef<'a>>>>,
    > {
        self.0.access(9, "Subgraph", "custom_entries")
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
pub struct TensorRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> TensorRef<'a> {
    #[inline]
    pub fn name(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "Tensor", "name")
    }
    #[inline]
    pub fn description(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(1, "Tensor", "description")
    }
    #[inline]
    pub fn content(&self) -> ::planus::Result<::core::option::Option<self::ContentRef<'a>>> {
        self.0.access(3, "Tensor", "content")
    }
    #[inline]
    pub fn process_units(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::ProcessUnitRef<'a>>>>,
    > {
        self.0.access(4, "Tensor", "process_units")
    }
    #[inline]
    pub fn stats(&self) -> ::planus::Result<::core::option::Option<self::StatsRef<'a>>> {
        self.0.access(5, "Tensor", "stats")
    }
    #[inline]
    pub fn associated_files(
        &self,
    ) -> ::planus::Result<
        ::core::option::Option<::planus::Vector<'a, ::planus::Result<self::AssociatedFileRef<'a>>>>,
    > {
        self.0.access(6, "Tensor", "associated_files")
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
pub struct CustomEntryRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> CustomEntryRef<'a> {
    #[inline]
    pub fn name(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "CustomEntry", "name")
    }
}

impl<'a> ::planus::TableRead<'a> for CustomEntryRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for CustomEntryRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[CustomEntryRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for CustomEntryRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[CustomEntryRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct StatsRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> StatsRef<'a> {
    #[inline]
    pub fn max(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, f32>>> {
        self.0.access(0, "Stats", "max")
    }
    #[inline]
    pub fn min(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, f32>>> {
        self.0.access(1, "Stats", "min")
    }
}

impl<'a> ::planus::TableRead<'a> for StatsRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for StatsRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[StatsRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for StatsRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[StatsRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct AssociatedFileRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> AssociatedFileRef<'a> {
    #[inline]
    pub fn name(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(0, "AssociatedFile", "name")
    }
    #[inline]
    pub fn kind(&self) -> ::planus::Result<i8> {
        ::core::result::Result::Ok(self.0.access(2, "AssociatedFile", "kind")?.unwrap_or(0))
    }
    #[inline]
    pub fn locale(&self) -> ::planus::Result<::core::option::Option<&'a [u8]>> {
        self.0.access(3, "AssociatedFile", "locale")
    }
}

impl<'a> ::planus::TableRead<'a> for AssociatedFileRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for AssociatedFileRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[AssociatedFileRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for AssociatedFileRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[AssociatedFileRef]", "read_as_root", 0))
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
pub struct ContentRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ContentRef<'a> {
    #[inline]
    pub fn properties(&self) -> ::planus::Result<::core::option::Option<self::PropertiesRef<'a>>> {
        self.0.access_union(0, "Content", "properties")
    }
}

impl<'a> ::planus::TableRead<'a> for ContentRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ContentRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ContentRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ContentRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[ContentRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub enum PropertiesRef<'a> {
    Feature(self::UnreadRef<'a>),
    Image(self::ImageRef<'a>),
    Boxes(self::BoxesRef<'a>),
    Audio(self::AudioRef<'a>),
}

impl<'a> ::planus::TableReadUnion<'a> for PropertiesRef<'a> {
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        tag: u8,
        field_offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        match tag {
            1 => ::core::result::Result::Ok(Self::Feature(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            2 => ::core::result::Result::Ok(Self::Image(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            3 => ::core::result::Result::Ok(Self::Boxes(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            4 => ::core::result::Result::Ok(Self::Audio(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            _ => ::core::result::Result::Err(::planus::errors::ErrorKind::UnknownUnionTag { tag }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct ImageRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ImageRef<'a> {
    #[inline]
    pub fn color_space(&self) -> ::planus::Result<i8> {
        ::core::result::Result::Ok(self.0.access(0, "Image", "color_space")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for ImageRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ImageRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ImageRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ImageRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[ImageRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct BoxesRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> BoxesRef<'a> {
    #[inline]
    pub fn index(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, u32>>> {
        self.0.access(0, "Boxes", "index")
    }
    #[inline]
    pub fn kind(&self) -> ::planus::Result<i8> {
        ::core::result::Result::Ok(self.0.access(1, "Boxes", "kind")?.unwrap_or(0))
    }
    #[inline]
    pub fn coordinates(&self) -> ::planus::Result<i8> {
        ::core::result::Result::Ok(self.0.access(2, "Boxes", "coordinates")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for BoxesRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for BoxesRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[BoxesRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for BoxesRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[BoxesRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct AudioRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> AudioRef<'a> {
    #[inline]
    pub fn sample_rate(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(0, "Audio", "sample_rate")?.unwrap_or(0))
    }
    #[inline]
    pub fn channels(&self) -> ::planus::Result<u32> {
        ::core::result::Result::Ok(self.0.access(1, "Audio", "channels")?.unwrap_or(0))
    }
}

impl<'a> ::planus::TableRead<'a> for AudioRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for AudioRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[AudioRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for AudioRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[AudioRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct ProcessUnitRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ProcessUnitRef<'a> {
    #[inline]
    pub fn step(&self) -> ::planus::Result<::core::option::Option<self::StepRef<'a>>> {
        self.0.access_union(0, "ProcessUnit", "step")
    }
}

impl<'a> ::planus::TableRead<'a> for ProcessUnitRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ProcessUnitRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ProcessUnitRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ProcessUnitRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[ProcessUnitRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub enum StepRef<'a> {
    Normalization(self::NormalizationRef<'a>),
    Calibration(self::CalibrationRef<'a>),
    Thresholding(self::ThresholdingRef<'a>),
    BertTokenizer(self::UnreadRef<'a>),
    SentencePieceTokenizer(self::UnreadRef<'a>),
    RegexTokenizer(self::UnreadRef<'a>),
}

impl<'a> ::planus::TableReadUnion<'a> for StepRef<'a> {
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        tag: u8,
        field_offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        match tag {
            1 => ::core::result::Result::Ok(Self::Normalization(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            2 => ::core::result::Result::Ok(Self::Calibration(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            3 => ::core::result::Result::Ok(Self::Thresholding(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            4 => ::core::result::Result::Ok(Self::BertTokenizer(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            5 => ::core::result::Result::Ok(Self::SentencePieceTokenizer(
                ::planus::TableRead::from_buffer(buffer, field_offset)?,
            )),
            6 => ::core::result::Result::Ok(Self::RegexTokenizer(::planus::TableRead::from_buffer(
                buffer,
                field_offset,
            )?)),
            _ => ::core::result::Result::Err(::planus::errors::ErrorKind::UnknownUnionTag { tag }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct NormalizationRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> NormalizationRef<'a> {
    #[inline]
    pub fn mean(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, f32>>> {
        self.0.access(0, "Normalization", "mean")
    }
    #[inline]
    pub fn std(&self) -> ::planus::Result<::core::option::Option<::planus::Vector<'a, f32>>> {
        self.0.access(1, "Normalization", "std")
    }
}

impl<'a> ::planus::TableRead<'a> for NormalizationRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for NormalizationRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[NormalizationRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for NormalizationRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[NormalizationRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct CalibrationRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> CalibrationRef<'a> {
    #[inline]
    pub fn transformation(&self) -> ::planus::Result<i8> {
        ::core::result::Result::Ok(self.0.access(0, "Calibration", "transformation")?.unwrap_or(0))
    }
    #[inline]
    pub fn default_score(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(1, "Calibration", "default_score")?.unwrap_or(0.0))
    }
}

impl<'a> ::planus::TableRead<'a> for CalibrationRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for CalibrationRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[CalibrationRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for CalibrationRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[CalibrationRef]", "read_as_root", 0))
    }
}

#[derive(Clone, Copy)]
pub struct ThresholdingRef<'a>(#[allow(dead_code)] ::planus::table_reader::Table<'a>);

impl<'a> ThresholdingRef<'a> {
    #[inline]
    pub fn threshold(&self) -> ::planus::Result<f32> {
        ::core::result::Result::Ok(self.0.access(0, "Thresholding", "threshold")?.unwrap_or(0.0))
    }
}

impl<'a> ::planus::TableRead<'a> for ThresholdingRef<'a> {
    #[inline]
    fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::core::result::Result<Self, ::planus::errors::ErrorKind> {
        ::core::result::Result::Ok(Self(::planus::table_reader::Table::from_buffer(buffer, offset)?))
    }
}

impl<'a> ::planus::VectorReadInner<'a> for ThresholdingRef<'a> {
    type Error = ::planus::Error;
    const STRIDE: usize = 4;
    unsafe fn from_buffer(
        buffer: ::planus::SliceWithStartOffset<'a>,
        offset: usize,
    ) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(buffer, offset).map_err(|error_kind| {
            error_kind.with_error_location("[ThresholdingRef]", "get", buffer.offset_from_start)
        })
    }
}

impl<'a> ::planus::ReadAsRoot<'a> for ThresholdingRef<'a> {
    fn read_as_root(slice: &'a [u8]) -> ::planus::Result<Self> {
        ::planus::TableRead::from_buffer(
            ::planus::SliceWithStartOffset { buffer: slice, offset_from_start: 0 },
            0,
        )
        .map_err(|error_kind| error_kind.with_error_location("[ThresholdingRef]", "read_as_root", 0))
    }
}
