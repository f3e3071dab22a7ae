//! The values of a [`StaticGraph`](super::StaticGraph).
//!
//! The members of a [family](crate::symbolic) differ only in a few distinct shapes. So they share one list of values,
//! and each holds just those shapes, and any values that are added to it.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Supplied, ValueId};
use crate::symbolic::Evaluated;
use crate::{Constant, Result, TensorInfo};

#[derive(Clone)]
pub(super) struct StaticValue {
    pub info: TensorInfo,
    pub contents: Contents,
    pub name: Option<Arc<str>>,
}

/// What is known of a value's elements ahead of a run.
#[derive(Clone)]
pub(super) enum Contents {
    Constant(Constant),
    /// They follow from the family's symbols directly.
    Supplied(Supplied),
    /// Nodes compute them, but only from constants and shapes. In a family of one member they would be constant.
    FromShapes,
    Unknown,
}

/// A graph's values, by their ids.
#[derive(Clone, Default)]
pub(super) struct Values {
    /// The first values, if the graph is a member of a family.
    inherited: Option<Inherited>,
    own: Vec<StaticValue>,
}

#[derive(Clone)]
struct Inherited {
    family: Arc<FamilyValues>,
    /// This member's form of each of [`FamilyValues::symbolic_infos`].
    infos: Vec<TensorInfo>,
}

/// The values that the members of a family share.
pub(super) struct FamilyValues {
    values: Vec<StaticValue>,
    /// Their types and shapes that have symbols. Few occur twice.
    symbolic_infos: Vec<TensorInfo>,
    /// For each value, the position of its own in that list.
    positions: Vec<Option<usize>>,
}

impl Values {
    pub fn len(&self) -> usize {
        self.inherited.as_ref().map_or(0, |inherited| inherited.family.values.len()) + self.own.len()
    }

    pub fn push(&mut self, value: StaticValue) -> ValueId {
        self.own.push(value);
        ValueId(self.len() - 1)
    }

    #[inline]
    pub fn info(&self, value: ValueId) -> &TensorInfo {
        if let Some(Inherited { family, infos }) = &self.inherited
            && let Some(&Some(position)) = family.positions.get(value.0)
        {
            return &infos[position];
        }
        &self.stored(value).info
    }

    #[inline]
    pub fn contents(&self, value: ValueId) -> &Contents {
        &self.stored(value).contents
    }

    pub fn name(&self, value: ValueId) -> Option<&Arc<str>> {
        self.stored(value).name.as_ref()
    }

    #[inline]
    fn stored(&self, value: ValueId) -> &StaticValue {
        let inherited = self.inherited.as_ref().map_or(&[][..], |inherited| &inherited.family.values);
        inherited.get(value.0).unwrap_or_else(|| &self.own[value.0 - inherited.len()])
    }

    /// All values, to be changed. A member first copies those of its family.
    pub fn make_mut(&mut self) -> &mut Vec<StaticValue> {
        if self.inherited.is_some() {
            let copy = |value| StaticValue { info: self.info(value).clone(), ..self.stored(value).clone() };
            *self = Self { inherited: None, own: (0..self.len()).map(ValueId).map(copy).collect() };
        }
        &mut self.own
    }
}

impl FamilyValues {
    pub fn new(mut values: Values) -> Self {
        let values = std::mem::take(values.make_mut());
        let mut symbolic_infos = Vec::new();
        let mut latest_with_shape = HashMap::new();
        let mut position_of = |info: &TensorInfo| {
            let extents = Vec::from_iter(info.shape().extents().map(|extent| (extent.term, extent.present)));
            let position = latest_with_shape.entry((info.dtype(), extents)).or_insert(symbolic_infos.len());
            if symbolic_infos
                .get(*position)
                .is_none_or(|known: &TensorInfo| known.element() != info.element())
            {
                *position = symbolic_infos.len();
                symbolic_infos.push(info.clone());
            }
            *position
        };
        let positions = values
            .iter()
            .map(|value| value.info.shape().is_symbolic().then(|| position_of(&value.info)))
            .collect();
        Self { values, symbolic_infos, positions }
    }

    /// A value's type and shape, in terms of the symbols.
    pub fn info(&self, value: ValueId) -> &TensorInfo {
        &self.values[value.0].info
    }

    pub fn at(self: &Arc<Self>, member: &Evaluated) -> Result<Values> {
        let evaluate = |info: &TensorInfo| info.map_symbolic(|extent| member.of(extent).into());
        let infos = self.symbolic_infos.iter().map(evaluate).collect::<Result<_>>()?;
        Ok(Values { inherited: Some(Inherited { family: self.clone(), infos }), own: Vec::new() })
    }
}
