//! A node's attributes. Reading one removes it, so what is left over is not implemented.

use inferrite_core::{Attribute, DataType, ensure, invalid};

use crate::tensor::{Storage, data_type};
use crate::{Result, proto};

/// The numbers by which a file says what an attribute holds.
pub mod kind {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
    pub const SPARSE_TENSOR: i32 = 11;
}

/// A type that an attribute can be read as.
pub trait FromAttribute<'a>: Sized {
    fn read(attribute: &'a proto::Attribute) -> Result<Self>;
}

macro_rules! from_attribute {
    ($($ty:ty, $kind:ident, $expected:literal, |$attribute:ident| $value:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $ty {
            fn read($attribute: &'a proto::Attribute) -> Result<Self> {
                // The earliest files do not state the kind.
                let value = if [0, kind::$kind].contains(&$attribute.kind) { $value } else { None };
                Ok(value.ok_or_else(|| invalid!("expected {}", $expected))?)
            }
        }
    )*};
}

from_attribute! {
    f32, FLOAT, "a float", |a| Some(a.f);
    i64, INT, "an integer", |a| Some(a.i);
    usize, INT, "an integer from 0 to 2^31", |a| size(a.i);
    bool, INT, "0 or 1", |a| (0..=1).contains(&a.i).then_some(a.i == 1);
    &'a str, STRING, "text", |a| str::from_utf8(&a.s).ok();
    &'a proto::Tensor, TENSOR, "a tensor", |a| a.t.as_deref();
    &'a proto::SparseTensor, SPARSE_TENSOR, "a sparse tensor", |a| a.sparse_tensor.as_deref();
    &'a proto::Graph, GRAPH, "a graph", |a| a.g.as_deref();
    Vec<f32>, FLOATS, "a list of floats", |a| Some(a.floats.clone());
    Vec<i64>, INTS, "a list of integers", |a| Some(a.ints.clone());
    Vec<usize>, INTS, "a list of integers from 0 to 2^31", |a| a.ints.iter().map(|&i| size(i)).collect();
    Vec<&'a str>, STRINGS, "a list of texts", |a| a.strings.iter().map(|s| str::from_utf8(s).ok()).collect();
}

/// Sizes are kept small enough for the product of two not to overflow.
fn size(value: i64) -> Option<usize> {
    i32::try_from(value).ok()?.try_into().ok()
}

impl FromAttribute<'_> for DataType {
    fn read(attribute: &proto::Attribute) -> Result<Self> {
        data_type(i64::read(attribute)?)
    }
}

/// Attributes by name. In a function's body, the name may differ from the one that the caller used.
#[derive(Default)]
pub struct Attributes<'a>(pub Vec<(&'a str, &'a proto::Attribute)>);

impl<'a> Attributes<'a> {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| *key == name)
    }

    pub fn get<T: FromAttribute<'a>>(&mut self, name: &str) -> Result<Option<T>> {
        let found = self.0.iter().position(|(key, _)| *key == name).map(|index| self.0.remove(index).1);
        found.map(T::read).transpose().map_err(|error| error.within(format!("attribute {name:?}")))
    }

    pub fn or<T: FromAttribute<'a>>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    pub fn required<T: FromAttribute<'a>>(&mut self, name: &str) -> Result<T> {
        Ok(self.get(name)?.ok_or_else(|| invalid!("attribute {name:?} is missing"))?)
    }

    /// What a text attribute stands for. The first choice is the default.
    pub fn choice<T: Clone>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.get(name)?.unwrap_or(choices[0].0);
        let choice = choices.iter().find(|(text, _)| *text == given);
        Ok(choice.ok_or_else(|| invalid!("attribute {name:?} = {given:?} is not supported"))?.1.clone())
    }

    /// Accepts an attribute that cannot change the result of inference.
    pub fn irrelevant(&mut self, name: &str) {
        self.0.retain(|(key, _)| *key != name);
    }

    /// Accepts an attribute only with the value that is implemented.
    pub fn only<T>(&mut self, name: &str, implemented: T) -> Result<()>
    where
        T: FromAttribute<'a> + PartialEq + std::fmt::Debug,
    {
        if let Some(given) = self.get::<T>(name)? {
            ensure!(given == implemented, "attribute {name:?} = {given:?} is not supported");
        }
        Ok(())
    }

    /// All of them, for an application's own operator.
    pub fn take_all(&mut self, storage: &Storage) -> Result<inferrite_core::Attributes> {
        let convert = |(name, given): (&str, &proto::Attribute)| {
            let value = match given.kind {
                kind::FLOAT => Attribute::Float(given.f),
                kind::INT => Attribute::Int(given.i),
                kind::STRING => String::from_utf8(given.s.clone())
                    .map_or_else(|error| Attribute::Bytes(error.into_bytes()), Attribute::Text),
                kind::TENSOR => Attribute::Tensor(storage.constant(FromAttribute::read(given)?)?),
                kind::FLOATS => Attribute::Floats(given.floats.clone()),
                kind::INTS => Attribute::Ints(given.ints.clone()),
                _ => return Err(invalid!("attribute {name:?} cannot be given to a custom operator").into()),
            };
            Ok((name.to_owned(), value))
        };
        self.0.drain(..).map(convert).collect()
    }
}
