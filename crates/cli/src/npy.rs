//! NumPy's `.npy` and `.npz` files.

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use inferrite::{DataType, Shape, Tensor, TensorInfo, TensorView};
use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

const MAGIC: &[u8] = b"\x93NUMPY";

/// The arrays of a file of either kind, whatever its extension. Only those of an `.npz` have names.
///
/// `memory` bounds their size, which a small compressed file does not.
pub fn read(path: &Path, mut memory: usize) -> Result<Vec<(Option<String>, Tensor)>> {
    let mut file = File::open(path)?;
    let mut contents = Vec::new();
    Read::by_ref(&mut file).take(MAGIC.len() as u64).read_to_end(&mut contents)?;
    if contents == MAGIC {
        return Ok(vec![(None, read_array(MAGIC.chain(file), &mut memory)?)]);
    }
    ensure!(contents.starts_with(b"PK"), "it is not a NumPy file (.npy or .npz)");
    file.read_to_end(&mut contents)?;
    let mut archive = ZipArchive::new(Cursor::new(contents)).context("the .npz file is damaged")?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let file_name = String::from_utf8_lossy(entry.name_raw());
        let Some(name) = npyz::npz::array_name_from_file_name(&file_name).map(str::to_owned) else {
            continue;
        };
        let tensor = read_array(entry, &mut memory).with_context(|| format!("array {name:?}"))?;
        arrays.push((Some(name), tensor));
    }
    Ok(arrays)
}

fn read_array(mut reader: impl Read, memory: &mut usize) -> Result<Tensor> {
    let header = read_header(&mut reader).context("bad header")?;
    let DType::Plain(stored) = header.dtype() else { bail!("arrays of records are not supported") };
    let code = format!("{}{}", stored.type_char().to_str(), stored.size_field());
    let dtype = DataType::ALL.into_iter().find(|&dtype| type_code(dtype).as_ref() == Some(&code));
    let dtype =
        dtype.with_context(|| format!("NumPy's type '{stored}' is not a supported kind of number"))?;
    let dims: Vec<usize> = header.shape().iter().map(|&dim| dim.try_into()).collect::<Result<_, _>>()?;
    let info = TensorInfo::new(dtype, &dims)?;
    *memory =
        memory.checked_sub(info.byte_len()).with_context(|| format!("{info} is above the memory limit"))?;

    // Reading on to the end is what makes an archive test its checksum.
    let mut bytes = Vec::new();
    reader.take(info.byte_len() as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() >= info.byte_len(),
        "{info} is cut short, after {} of {} bytes",
        bytes.len(),
        info.byte_len()
    );
    bytes.truncate(info.byte_len());
    if stored.endianness() != Endianness::of_machine() {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        bytes = to_row_major(&bytes, info.shape(), dtype.size());
    }
    Ok(Tensor::from_bytes(info, &bytes)?)
}

/// Bounds a header's length and nesting, as npyz's parser of Python literals does not.
fn read_header(reader: &mut impl Read) -> Result<NpyHeader> {
    const MAX_LENGTH: usize = 10_000;

    let mut start = [0; MAGIC.len() + 2];
    reader.read_exact(&mut start)?;
    let mut length = [0; 4];
    let width = if start[MAGIC.len()] == 1 { 2 } else { 4 };
    reader.read_exact(&mut length[..width])?;
    let mut text = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_LENGTH)];
    ensure!(text.len() < MAX_LENGTH, "it is longer than {MAX_LENGTH} bytes");
    reader.read_exact(&mut text)?;
    let brackets = text.iter().filter(|byte| b"{[(".contains(byte)).count();
    ensure!(brackets <= 2, "it describes more than an array of numbers");
    Ok(NpyHeader::from_reader(&*[&start[..], &length[..width], &text].concat())?)
}

fn to_row_major(column_major: &[u8], shape: &Shape, size: usize) -> Vec<u8> {
    let strides = shape.strides();
    let elements = (0..shape.elements()).flat_map(|index| {
        let coordinates = shape.iter().zip(&strides).map(|(&dim, stride)| (dim, index / stride % dim));
        let source = coordinates.rev().fold(0, |outer, (dim, at)| outer * dim + at);
        &column_major[source * size..][..size]
    });
    elements.copied().collect()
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
        return to_npy(
            &Tensor::from_fn(TensorInfo::plain(DataType::F32, *info.shape()), |i| values[i])?.view(),
        );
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
    let mut written = std::collections::HashMap::new();
    for (name, tensor) in tensors {
        if let Some(earlier) = written.insert(name, tensor) {
            ensure!(earlier == tensor, "two different outputs are named {name:?}");
            continue;
        }
        let file = to_npy(&tensor.view())?;
        let large = u32::try_from(file.len()).is_err();
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(large);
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
            ("'<f4'", "(1000000000,)", "memory limit"),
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
