//! Checked access to the parts of a file.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use inferrite_core::{Constant, DataType, SharedBytes, TensorInfo, invalid};
use planus::{ReadAsRoot, Vector, VectorRead};

use crate::schema::{ModelRef, OperatorRef, SubgraphRef};
use crate::{Error, Options, Result};

/// The builtin operators, in the order of their codes.
const BUILTINS: &str = include_str!("builtins.txt");

/// A field of a table, which may be absent or damaged.
type Field<T> = planus::Result<Option<T>>;

/// What kind of operator one is.
pub struct Code {
    /// The builtin's name, or the custom code.
    pub name: String,
    pub custom: bool,
}

/// An amount that reading a model uses up.
pub struct Allowance {
    name: &'static str,
    limit: usize,
    used: Cell<usize>,
}

impl Allowance {
    fn new(name: &'static str, limit: usize) -> Self {
        Self { name, limit, used: Cell::new(0) }
    }

    pub fn take(&self, amount: usize) -> Result<()> {
        self.used.set(self.used.get().saturating_add(amount));
        Ok(inferrite_core::Error::check_limit(self.name, self.used.get(), self.limit)?)
    }
}

pub struct File<'a> {
    pub model: ModelRef<'a>,
    pub options: &'a Options,
    pub nodes: Allowance,
    pub state_bytes: Allowance,
    /// Any number of tables can point to one list, so reading them all could take quadratic time and memory.
    entries: Allowance,
    bytes: &'a SharedBytes,
    codes: Vec<Code>,
    /// Tensors that share a buffer share a constant, so that it is packed once.
    buffers: RefCell<HashMap<u32, Constant>>,
}

impl<'a> File<'a> {
    pub fn open(bytes: &'a SharedBytes, options: &'a Options) -> Result<Self> {
        if !crate::is_tflite(bytes) {
            return Err(Error::NotTflite);
        }
        let model = ModelRef::read_as_root(bytes)?;
        inferrite_core::ensure_supported!(
            model.version()? == 3,
            "schema version {} is not supported, only 3",
            model.version()?
        );
        let mut file = Self {
            model,
            options,
            nodes: Allowance::new("nodes", options.max_nodes),
            state_bytes: Allowance::new("memory", options.max_state_bytes),
            entries: Allowance::new("entries", bytes.len().saturating_mul(2).saturating_add(1 << 23)),
            bytes,
            codes: Vec::new(),
            buffers: RefCell::default(),
        };
        let builtins: Vec<_> = BUILTINS.split_whitespace().collect();
        for code in file.tables(model.operator_codes())? {
            let code = code?;
            // Codes once had a single byte. Writers fill in either field, or both.
            let number = code.code()?.max(code.short_code()?.into());
            let (name, custom) = match builtins.get(number as usize) {
                Some(&"CUSTOM") => (file.text(code.custom_code())?, true),
                Some(&name) => (name.into(), false),
                None => (format!("builtin {number}"), false),
            };
            file.codes.push(Code { name, custom });
        }
        Ok(file)
    }

    /// Accounts for work that is in proportion to `entries`.
    pub fn spend(&self, entries: usize) -> Result<()> {
        let repetitive = |_| invalid!("the file reuses its parts far more often than a model does").into();
        self.entries.take(entries).map_err(repetitive)
    }

    pub fn tables<T: VectorRead<'a>>(
        &self,
        field: Field<Vector<'a, T>>,
    ) -> Result<impl Iterator<Item = T> + use<'a, T>> {
        let vector = field?;
        self.spend(vector.map_or(0, Vector::len))?;
        Ok(vector.into_iter().flatten())
    }

    pub fn list<T: VectorRead<'a>>(&self, field: Field<Vector<'a, T>>) -> Result<Vec<T>> {
        Ok(self.tables(field)?.collect())
    }

    pub fn text(&self, field: Field<&[u8]>) -> Result<String> {
        let bytes = field?.unwrap_or_default();
        self.spend(bytes.len())?;
        Ok(String::from_utf8_lossy(bytes).into())
    }

    pub fn code(&self, operator: OperatorRef) -> Result<&Code> {
        let index = operator.code_index()?;
        Ok(self.codes.get(index as usize).ok_or_else(|| invalid!("operator code {index} does not exist"))?)
    }

    pub fn subgraph(&self, index: i32) -> Result<SubgraphRef<'a>> {
        entry(self.model.subgraphs(), index.into(), "subgraph")
    }

    /// The bytes of a buffer, unless it is empty.
    pub fn buffer(&self, index: u32) -> Result<Option<Constant>> {
        if index == 0 {
            return Ok(None);
        }
        if let Some(known) = self.buffers.borrow().get(&index) {
            return Ok(Some(known.clone()));
        }
        let buffer = entry(self.model.buffers(), index.into(), "buffer")?;
        let bytes = self.inline_or_after(buffer.data()?, buffer.offset()?, buffer.size()?)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let constant =
            Constant::new(TensorInfo::new(DataType::U8, &[bytes.len()])?, self.bytes.share(bytes))?;
        self.buffers.borrow_mut().insert(index, constant.clone());
        Ok(Some(constant))
    }

    pub fn custom_options(&self, operator: OperatorRef<'a>) -> Result<&'a [u8]> {
        let (offset, size) = (operator.large_custom_options_offset()?, operator.large_custom_options_size()?);
        let bytes = self.inline_or_after(operator.custom_options()?, offset, size)?;
        self.spend(bytes.len())?;
        Ok(bytes)
    }

    /// A FlatBuffer holds at most 2 GiB, so large models keep their data after it.
    fn inline_or_after(&self, inline: Option<&'a [u8]>, offset: u64, size: u64) -> Result<&'a [u8]> {
        // Writers put 1 as a placeholder.
        if offset <= 1 {
            return Ok(inline.unwrap_or_default());
        }
        let [start, len] = [offset, size].map(|number| usize::try_from(number).unwrap_or(usize::MAX));
        let after = self.bytes.get(start..start.saturating_add(len));
        after.ok_or_else(|| Error::Damaged(format!("{size} bytes at offset {offset} lie beyond its end")))
    }
}

/// The table at an index that the file gave.
pub fn entry<'a, T>(field: Field<Vector<'a, planus::Result<T>>>, index: i64, what: &str) -> Result<T>
where
    planus::Result<T>: VectorRead<'a>,
{
    let found = field?.zip(usize::try_from(index).ok()).and_then(|(tables, index)| tables.get(index));
    Ok(found.ok_or_else(|| invalid!("{what} {index} does not exist"))??)
}
