//! Checked access to the tables, lists and buffers of a file.
//!
//! The generated accessors in `schema` check offsets and lengths. [`ModelFile`] adds the checks that they cannot
//! make: that an index refers to something, and that reading stays within the limits.
//!
//! One limit is on work. Any number of tables can point to one long list, so reading them all could take time and
//! memory that are quadratic in the file's size. Therefore every list and string is read through a method here,
//! which [charges](ModelFile::charge_work) its length to a budget in proportion to that size.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use inferrite_core::{Constant, DataType, ErrorKind, SharedBytes, TensorInfo, ensure_supported, invalid};
use planus::{ReadAsRoot, Vector, VectorRead};

use crate::schema::{ModelRef, OperatorRef, SubgraphRef};
use crate::{Error, Options, Result, Weights};

/// The names of the builtin operators, in the order of their codes.
const BUILTINS: &str = include_str!("builtins.txt");

/// The version of the schema that converters write.
const SCHEMA_VERSION: u32 = 3;

/// The work that a file of any size may take. A small file needs it to expand the dense levels of sparse tensors.
const BASE_WORK: usize = 1 << 23;

/// The work that each byte of a file adds to [`BASE_WORK`].
const WORK_PER_BYTE: usize = 2;

/// What an accessor gives for a list or a string: an error if it is damaged, and `None` if it is absent.
type OptionalField<T> = planus::Result<Option<T>>;

/// The name of the builtin operator with this code, such as `CONV_2D` for 3, whether Inferrite has it or not.
pub fn builtin_name(code: i32) -> Option<&'static str> {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| BUILTINS.split_whitespace().collect());
    NAMES.get(usize::try_from(code).ok()?).copied()
}

/// An entry of the file's list of operator codes, which says what kind of operator one is.
pub struct OperatorCode {
    /// The builtin's name, such as `CONV_2D`, or the custom code.
    pub name: String,
    pub is_custom: bool,
}

/// How much of a limit has been used.
pub struct LimitCounter {
    /// What errors call the limit.
    name: &'static str,
    limit: usize,
    used: Cell<usize>,
}

impl LimitCounter {
    fn new(name: &'static str, limit: usize) -> Self {
        Self { name, limit, used: Cell::new(0) }
    }

    /// Adds to the amount used, and fails if that passes the limit.
    pub fn charge(&self, amount: usize) -> Result<()> {
        self.used.set(self.used.get().saturating_add(amount));
        Ok(inferrite_core::Error::check_limit(self.name, self.used.get(), self.limit)?)
    }
}

/// A file that is being read.
pub struct ModelFile<'a> {
    /// The root table.
    pub model: ModelRef<'a>,
    pub options: &'a Options,
    /// The operators and variables read so far.
    pub nodes: LimitCounter,
    /// The bytes of the variables read so far.
    pub state_bytes: LimitCounter,
    /// The entries of lists and strings read so far.
    work: LimitCounter,
    bytes: &'a SharedBytes,
    /// What stands in for the file's own list of buffers, if anything does.
    given_buffers: Option<&'a [SharedBytes]>,
    operator_codes: Vec<OperatorCode>,
    /// The buffers read so far. Tensors that share a buffer share a constant, so that it is packed once.
    pub weights: Arc<Weights>,
}

impl<'a> ModelFile<'a> {
    /// Checks the identifier and the version, and reads the operator codes.
    pub fn open(bytes: &'a SharedBytes, options: &'a Options) -> Result<Self> {
        if !crate::is_tflite(bytes) {
            return Err(Error::NotTflite);
        }
        let model = ModelRef::read_as_root(bytes)?;
        let version = model.version()?;
        ensure_supported!(
            version == SCHEMA_VERSION,
            "schema version {version} is not supported, only {SCHEMA_VERSION}"
        );
        let max_work = bytes.len().saturating_mul(WORK_PER_BYTE).saturating_add(BASE_WORK);
        let mut file = Self {
            model,
            options,
            nodes: LimitCounter::new("nodes", options.max_nodes),
            state_bytes: LimitCounter::new("memory", options.max_state_bytes),
            work: LimitCounter::new("work", max_work),
            bytes,
            given_buffers: None,
            operator_codes: Vec::new(),
            weights: Arc::default(),
        };
        file.operator_codes = file.read_operator_codes()?;
        Ok(file)
    }

    /// Takes the contents of buffer `n` from `buffers[n]`, and not from the file.
    pub fn use_buffers(&mut self, buffers: &'a [SharedBytes]) {
        let given_work = buffers.iter().map(|buffer| buffer.len().saturating_mul(WORK_PER_BYTE));
        self.work.limit = given_work.fold(self.work.limit, usize::saturating_add);
        self.given_buffers = Some(buffers);
    }

    fn read_operator_codes(&self) -> Result<Vec<OperatorCode>> {
        let mut codes = Vec::new();
        for entry in self.iter(self.model.operator_codes())? {
            let entry = entry?;
            // Codes once had a single byte, and a wider field was added. Writers fill in either, or both.
            let number = entry.code()?.max(entry.short_code()?.into());
            codes.push(match builtin_name(number) {
                Some("CUSTOM") => OperatorCode { name: self.text(entry.custom_code())?, is_custom: true },
                Some(name) => OperatorCode { name: name.into(), is_custom: false },
                None => OperatorCode { name: format!("builtin {number}"), is_custom: false },
            });
        }
        Ok(codes)
    }

    /// Accounts for reading or making a list with this many entries.
    pub fn charge_work(&self, entries: usize) -> Result<()> {
        // No option raises this limit, so the error does not name one.
        let message = "the file reuses its parts far more often than a model does";
        self.work.charge(entries).map_err(|_| inferrite_core::Error::new(ErrorKind::Limit, message).into())
    }

    /// The numbers or tables in a list. An absent list is empty.
    pub fn iter<T: VectorRead<'a>>(
        &self,
        field: OptionalField<Vector<'a, T>>,
    ) -> Result<impl Iterator<Item = T> + use<'a, T>> {
        let vector = field?;
        self.charge_work(vector.map_or(0, Vector::len))?;
        Ok(vector.into_iter().flatten())
    }

    /// [`Self::iter`], collected.
    pub fn list<T: VectorRead<'a>>(&self, field: OptionalField<Vector<'a, T>>) -> Result<Vec<T>> {
        Ok(self.iter(field)?.collect())
    }

    /// A string, which need not be valid UTF-8. An absent one is empty.
    pub fn text(&self, field: OptionalField<&[u8]>) -> Result<String> {
        let bytes = field?.unwrap_or_default();
        self.charge_work(bytes.len())?;
        Ok(String::from_utf8_lossy(bytes).into())
    }

    pub fn operator_code(&self, operator: OperatorRef) -> Result<&OperatorCode> {
        let index = operator.code_index()?;
        let code = self.operator_codes.get(index as usize);
        Ok(code.ok_or_else(|| invalid!("operator code {index} does not exist"))?)
    }

    pub fn subgraph(&self, index: i32) -> Result<SubgraphRef<'a>> {
        table_at(self.model.subgraphs(), index.into(), "subgraph")
    }

    /// A buffer as a constant vector of `u8` that points into the file, or `None` if it is empty.
    pub fn buffer(&self, index: u32) -> Result<Option<Constant>> {
        // Tensors without contents point to buffer 0.
        if index == 0 {
            return Ok(None);
        }
        if let Some(known) = self.weights.get(index) {
            return Ok(Some(known));
        }
        let bytes = self.buffer_bytes(index)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let info = TensorInfo::new(DataType::U8, &[bytes.len()])?;
        Ok(Some(self.weights.insert(index, Constant::new(info, bytes)?)))
    }

    pub fn buffer_bytes(&self, index: u32) -> Result<SharedBytes> {
        if let Some(buffers) = self.given_buffers {
            let given =
                buffers.get(index as usize).ok_or_else(|| invalid!("buffer {index} was not given"))?;
            return Ok(given.clone());
        }
        let buffer = table_at(self.model.buffers(), index.into(), "buffer")?;
        Ok(self.bytes.share(self.inline_or_appended(buffer.data()?, buffer.offset()?, buffer.size()?)?))
    }

    /// The options of a custom operator, in whatever encoding it has chosen.
    pub fn custom_options(&self, operator: OperatorRef<'a>) -> Result<&'a [u8]> {
        let offset = operator.large_custom_options_offset()?;
        let size = operator.large_custom_options_size()?;
        let bytes = self.inline_or_appended(operator.custom_options()?, offset, size)?;
        self.charge_work(bytes.len())?;
        Ok(bytes)
    }

    /// Data that is either a field of its table, or `size` bytes at an `offset` from the start of the file.
    fn inline_or_appended(&self, inline: Option<&'a [u8]>, offset: u64, size: u64) -> Result<&'a [u8]> {
        if !is_appended(offset) {
            return Ok(inline.unwrap_or_default());
        }
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        let len = usize::try_from(size).unwrap_or(usize::MAX);
        let appended = self.bytes.get(start..start.saturating_add(len));
        appended.ok_or_else(|| Error::Damaged(format!("{size} bytes at offset {offset} lie beyond its end")))
    }
}

/// Whether data with this `offset` field lies after the FlatBuffer, and not inside it.
///
/// A FlatBuffer holds at most 2 GiB, so larger models append their data to it. Writers put 1 as a placeholder.
pub fn is_appended(offset: u64) -> bool {
    offset > 1
}

/// The table at an index that the file gave. An error calls it `what`.
pub fn table_at<'a, T>(
    list: OptionalField<Vector<'a, planus::Result<T>>>,
    index: i64,
    what: &str,
) -> Result<T>
where
    planus::Result<T>: VectorRead<'a>,
{
    if let Some(tables) = list?
        && let Ok(position) = usize::try_from(index)
        && let Some(table) = tables.get(position)
    {
        return Ok(table?);
    }
    Err(invalid!("{what} {index} does not exist").into())
}
