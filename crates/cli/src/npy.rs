//! Reads and writes NumPy's files. An `.npz` is a zip archive of `.npy` files, and each of those is:
//!
//! ```text
//! "\x93NUMPY" │ version: major, minor │ length of the header │ header: a Python dict │ the elements
//! ```
//!
//! `npyz` parses and writes the header. The elements are handled here, as bytes, whatever their type.

use std::collections::HashMap;
use std::io::{Cursor, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use inferrite::{DataType, Shape, Tensor, TensorInfo, TensorView};
use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The start of an archive with entries, and that of an empty one.
const ZIP_MAGICS: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

/// An array of a file.
pub struct NamedArray {
    /// Its key in an `.npz` file. That of an `.npy` file has none.
    pub name: Option<String>,
    pub tensor: Tensor,
}

/// Whether a file that starts like this is of either kind.
pub fn is_numpy(start: &[u8]) -> bool {
    start.starts_with(MAGIC) || ZIP_MAGICS.iter().any(|magic| start.starts_with(magic))
}

/// The arrays of a file of either kind.
///
/// They may take `max_bytes` in all, since a small compressed file can hold any amount.
pub fn read(mut file: impl Read, max_bytes: usize) -> Result<Vec<NamedArray>> {
    let mut bytes_left = max_bytes;
    let mut contents = Vec::new();
    file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut contents)?;
    if contents == MAGIC {
        return Ok(vec![NamedArray { name: None, tensor: read_array(MAGIC.chain(file), &mut bytes_left)? }]);
    }
    ensure!(is_numpy(&contents), "it is not a NumPy file (.npy or .npz)");
    file.read_to_end(&mut contents)?;
    let mut archive = ZipArchive::new(Cursor::new(contents)).context("the .npz file is damaged")?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let file_name = String::from_utf8_lossy(entry.name_raw());
        let Some(name) = npyz::npz::array_name_from_file_name(&file_name).map(str::to_owned) else {
            continue;
        };
        let tensor = read_array(entry, &mut bytes_left).with_context(|| format!("array {name:?}"))?;
        arrays.push(NamedArray { name: Some(name), tensor });
    }
    Ok(arrays)
}

/// Reads one `.npy` file, and takes its size off `bytes_left`.
fn read_array(mut reader: impl Read, bytes_left: &mut usize) -> Result<Tensor> {
    let header = read_header(&mut reader).context("bad header")?;
    let DType::Plain(stored) = header.dtype() else { bail!("arrays of records are not supported") };
    let code = format!("{}{}", stored.type_char().to_str(), stored.size_field());
    let Some(dtype) = DataType::ALL.into_iter().find(|&dtype| type_code(dtype).as_ref() == Some(&code))
    else {
        bail!("NumPy's type '{stored}' is not a supported kind of number");
    };
    let dims: Vec<usize> = header.shape().iter().map(|&dim| dim.try_into().unwrap_or(usize::MAX)).collect();
    let info = TensorInfo::new(dtype, &dims)?;
    let byte_len = info.byte_len();
    ensure!(byte_len <= *bytes_left, "{info} is above the memory limit");
    *bytes_left -= byte_len;

    // An archive tests an entry's checksum only when a read meets its end, so one more byte is asked for.
    let mut bytes = Vec::new();
    reader.take(byte_len as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() >= byte_len, "{info} is cut short, after {} of {byte_len} bytes", bytes.len());
    bytes.truncate(byte_len);
    if stored.endianness() != Endianness::of_machine() {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        bytes = to_row_major(&bytes, info.shape(), dtype.size());
    }
    Ok(Tensor::from_bytes(info, &bytes)?)
}

/// Reads up to the first element. This bounds the header's length and nesting, which npyz's parser does not.
fn read_header(reader: &mut impl Read) -> Result<NpyHeader> {
    const MAX_LENGTH: usize = 10_000;
    /// The header of an array of numbers opens one dict and one tuple.
    const MAX_BRACKETS: usize = 2;

    let mut magic_and_version = [0; MAGIC.len() + 2];
    reader.read_exact(&mut magic_and_version)?;
    let [.., major_version, _minor_version] = magic_and_version;

    let length_bytes = if major_version == 1 { size_of::<u16>() } else { size_of::<u32>() };
    let mut length_field = [0; size_of::<u32>()];
    reader.read_exact(&mut length_field[..length_bytes])?;
    let length = u32::from_le_bytes(length_field) as usize;
    ensure!(length < MAX_LENGTH, "it is longer than {MAX_LENGTH} bytes");

    let mut text = vec![0; length];
    reader.read_exact(&mut text)?;
    let brackets = text.iter().filter(|byte| b"{[(".contains(byte)).count();
    ensure!(brackets <= MAX_BRACKETS, "it describes more than an array of numbers");
    Ok(NpyHeader::from_reader(&*[&magic_and_version[..], &length_field[..length_bytes], &text].concat())?)
}

/// Reorders the elements of a Fortran-ordered array, in which the first axis varies fastest.
fn to_row_major(column_major: &[u8], shape: &Shape, element_size: usize) -> Vec<u8> {
    let row_major_strides = shape.strides();
    let mut row_major = Vec::with_capacity(column_major.len());
    for index in 0..shape.elements() {
        let mut source_index = 0;
        for (&size, stride) in shape.iter().zip(&row_major_strides).rev() {
            let coordinate = index / stride % size;
            source_index = source_index * size + coordinate;
        }
        row_major.extend_from_slice(&column_major[source_index * element_size..][..element_size]);
    }
    row_major
}

/// NumPy's code for a type, such as `f4`.
fn type_code(dtype: DataType) -> Option<String> {
    let kind = match dtype {
        DataType::BF16 => return None,
        DataType::Bool => 'b',
        DataType::F16 | DataType::F32 | DataType::F64 => 'f',
        DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => 'i',
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => 'u',
    };
    Some(format!("{kind}{}", dtype.size()))
}

/// An `.npy` file of the stored values. NumPy has no `bf16`, so that is written as `f32`.
pub fn to_npy(tensor: &TensorView<'_>) -> Result<Vec<u8>> {
    let info = tensor.info();
    let Some(code) = type_code(info.dtype()) else {
        let values = tensor.to_f64s();
        let as_f32 = Tensor::from_fn(TensorInfo::plain(DataType::F32, *info.shape()), |index| values[index])?;
        return to_npy(&as_f32.view());
    };
    let order = if info.dtype().size() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    let dims: Vec<_> = info.shape().iter().map(|&dim| dim as u64).collect();
    let mut file = WriteOptions::new_header_only()
        .dtype(DType::Plain(format!("{}{code}", order.to_str()).parse()?))
        .shape(&dims)
        .writer(Vec::new())
        .write_header_only()?;
    file.extend_from_slice(tensor.bytes());
    Ok(file)
}

/// An `.npz` file. A model may list one output twice; it is stored once.
pub fn to_npz<'a>(tensors: impl Iterator<Item = (&'a str, &'a Tensor)>) -> Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let mut written = HashMap::new();
    for (name, tensor) in tensors {
        if let Some(earlier) = written.insert(name, tensor) {
            ensure!(earlier == tensor, "two different outputs are named {name:?}");
            continue;
        }
        let file = to_npy(&tensor.view())?;
        let needs_zip64 = u32::try_from(file.len()).is_err();
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(needs_zip64);
        archive.start_file(npyz::npz::file_name_from_array_name(name), options)?;
        archive.write_all(&file)?;
    }
    Ok(archive.finish()?.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(header: &str, data: &[u8]) -> Result<Tensor> {
        let file = [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat();
        read_array(&*file, &mut 1_000_000)
    }

    #[test]
    fn fortran_order_and_big_endian_data_are_rearranged() -> Result<()> {
        let data: Vec<_> =
            [0i16, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11].iter().flat_map(|x| x.to_be_bytes()).collect();
        let tensor = parse("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3, 2), }\n", &data)?;
        assert_eq!(tensor, Tensor::from_slice(&[2, 3, 2], &(0..12).collect::<Vec<i16>>())?);
        Ok(())
    }

    #[test]
    fn every_type_and_odd_shape_is_read_as_it_was_written() -> Result<()> {
        for dtype in DataType::ALL {
            for dims in [&[][..], &[0], &[3], &[2, 0, 3], &[2, 1, 3]] {
                let tensor =
                    |dtype| Tensor::from_fn(TensorInfo::new(dtype, dims)?, |index| (index % 2) as f64);
                let read = read_array(&*to_npy(&tensor(dtype)?.view())?, &mut 1000)?;
                assert_eq!(read, tensor(if dtype == DataType::BF16 { DataType::F32 } else { dtype })?);
            }
        }
        Ok(())
    }

    #[test]
    fn damaged_arrays_are_refused_with_the_reason() {
        let nested = "(".repeat(4000);
        let cases = [
            ("'<f4'", "(3,)", "cut short"),
            ("'<f4'", "(4294967296, 4294967296, 4)", "too many elements"),
            ("'<f4'", "(100000000,)", "memory limit"),
            ("'<f4'", "(-1,)", "negative"),
            ("'<f4'", &nested, "more than an array"),
            ("[('a', '<f4')]", "(1,)", "more than an array"),
            ("'|O'", "(1,)", "not a supported kind"),
            ("'<U2'", "(1,)", "not a supported kind"),
        ];
        for (descr, shape, reason) in cases {
            let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}");
            let error = format!("{:#}", parse(&header, &[0; 8]).unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }
}
