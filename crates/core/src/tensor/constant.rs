use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::dense::{check_layout, check_length};
use crate::{Element, Result, SharedBytes, Tensor, TensorInfo, TensorView};

/// Constants up to this size are identified by their contents, and computed as soon as they are folded.
pub(crate) const SMALL_BYTES: usize = 512;

/// Names a constant's description and contents. Equal ids mean equal constants.
///
/// A constant that is derived again from the same sources, as happens for each new input shape, gets the
/// same id, so whatever was packed from it can be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId([u64; 2]);

impl ConstantId {
    fn of(key: impl Hash) -> Self {
        Self([0u8, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            (half, &key).hash(&mut hasher);
            hasher.finish()
        }))
    }

    fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self([0, NEXT.fetch_add(1, Ordering::Relaxed)])
    }
}

/// A tensor that is known before the model runs. Cloning shares it.
///
/// It costs memory only while it is being [read](Self::read): a file's weights stay in the file, and weights
/// derived from them (transposed, rescaled, widened) are computed on demand.
#[derive(Clone)]
pub struct Constant(Arc<Inner>);

struct Inner {
    info: TensorInfo,
    id: OnceLock<ConstantId>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Stored(SharedBytes),
    Derived { compute: Arc<dyn Fn() -> Result<Tensor> + Send + Sync>, depth: usize },
}

impl Constant {
    /// Wraps stored values without copying them.
    pub fn new(info: TensorInfo, bytes: SharedBytes) -> Result<Self> {
        check_length(&info, &bytes)?;
        Ok(Self::from_source(info, OnceLock::new(), Source::Stored(bytes)))
    }

    /// A constant that `compute` makes from `sources` in the way that `recipe` names.
    pub(crate) fn derived(
        info: TensorInfo,
        recipe: &str,
        sources: &[Option<Constant>],
        compute: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        // Each read recomputes the whole chain, so a long one is cut by keeping its result.
        const MAX_DEPTH: usize = 6;

        let ids: Vec<_> = sources.iter().map(|source| source.as_ref().map(Self::id)).collect();
        let id = ConstantId::of((recipe, ids, Description(&info)));
        let depth = 1 + sources.iter().flatten().map(Self::depth).max().unwrap_or(0);
        let source = if depth > MAX_DEPTH {
            Source::Stored(SharedBytes::new(compute()?.into_parts().1))
        } else {
            Source::Derived { compute: Arc::new(compute), depth }
        };
        Ok(Self::from_source(info, id.into(), source))
    }

    fn from_source(info: TensorInfo, id: OnceLock<ConstantId>, source: Source) -> Self {
        Self(Arc::new(Inner { info, id, source }))
    }

    fn depth(&self) -> usize {
        match self.0.source {
            Source::Stored(_) => 0,
            Source::Derived { depth, .. } => depth,
        }
    }

    /// The same bytes under another description of the same size.
    pub fn reinterpreted(&self, info: TensorInfo) -> Result<Self> {
        crate::ensure!(info.byte_len() == self.info().byte_len(), "{} cannot be read as {info}", self.info());
        let id = match self.0.source {
            Source::Stored(_) if info.byte_len() <= SMALL_BYTES => OnceLock::new(),
            _ => ConstantId::of((self.id(), Description(&info))).into(),
        };
        Ok(Self::from_source(info, id, self.0.source.clone()))
    }

    /// The type and shape.
    pub fn info(&self) -> &TensorInfo {
        &self.0.info
    }

    /// Whether the contents lie in a mapped file.
    pub fn is_mapped(&self) -> bool {
        matches!(&self.0.source, Source::Stored(bytes) if bytes.is_mapped())
    }

    /// The key under which to store anything prepared from this constant.
    pub fn id(&self) -> ConstantId {
        *self.0.id.get_or_init(|| match &self.0.source {
            Source::Stored(bytes) if bytes.len() <= SMALL_BYTES => {
                ConstantId::of((&**bytes, Description(self.info())))
            }
            _ => ConstantId::unique(),
        })
    }

    /// Makes the contents available, aligned. For a large constant this is real work: do it once.
    pub fn read(&self) -> Result<ConstantData> {
        let info = self.info().clone();
        let bytes = match &self.0.source {
            Source::Stored(bytes) if check_layout(&info, bytes).is_ok() => bytes.clone(),
            Source::Stored(bytes) => bytes.move_out()?,
            Source::Derived { compute, .. } => {
                SharedBytes::new(compute()?.reinterpreted(info.clone())?.into_parts().1)
            }
        };
        Ok(ConstantData { info, bytes })
    }

    /// Like [`Self::read`], for contents that are kept: they never lie in a mapped file.
    pub fn read_to_keep(&self) -> Result<ConstantData> {
        match &self.0.source {
            Source::Stored(bytes) if bytes.is_mapped() => {
                Ok(ConstantData { info: self.info().clone(), bytes: bytes.move_out()? })
            }
            _ => self.read(),
        }
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        let (info, bytes) = tensor.into_parts();
        Self::from_source(info, OnceLock::new(), Source::Stored(SharedBytes::new(bytes)))
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Constant({})", self.info())
    }
}

/// The contents of a [`Constant`]. Dropping this gives back the memory, or the file's pages.
#[derive(Debug)]
pub struct ConstantData {
    info: TensorInfo,
    bytes: SharedBytes,
}

impl ConstantData {
    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView::checked_before(self.info.clone(), &self.bytes)
    }

    /// The contents, aligned for the stored type.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The stored values, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        self.view().values()
    }
}

impl Drop for ConstantData {
    fn drop(&mut self) {
        self.bytes.release_if_large();
    }
}

/// Hashes a [`TensorInfo`], scales included.
struct Description<'a>(&'a TensorInfo);

impl Hash for Description<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let quantization = self.0.quantization();
        let parts =
            quantization.map(|q| (q.axis(), bytemuck::cast_slice::<_, u32>(q.scales()), q.zero_points()));
        (self.0.dtype(), &**self.0.shape(), parts).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataType;

    #[test]
    fn unaligned_bytes_are_read_as_values() -> Result<()> {
        let file =
            SharedBytes::new(crate::AlignedBytes::copy_of(&[&[9][..], &1.5f32.to_ne_bytes()].concat()));
        let constant = Constant::new(TensorInfo::new(DataType::F32, &[1])?, file.share(&file[1..]))?;
        assert_eq!(constant.read()?.values::<f32>()?, [1.5]);
        Ok(())
    }

    #[test]
    fn deriving_twice_gives_one_id() -> Result<()> {
        let info = TensorInfo::new(DataType::F32, &[1000])?;
        let [a, b] = [(); 2].map(|()| Tensor::zeros(info.clone()).map(Constant::from).ok());
        let derive = |recipe, source: &Option<Constant>| {
            let shape = info.clone();
            Constant::derived(info.clone(), recipe, std::slice::from_ref(source), move || {
                Tensor::zeros(shape.clone())
            })
            .map(|constant| constant.id())
        };
        assert_eq!(derive("negate", &a)?, derive("negate", &a)?);
        assert_ne!(derive("negate", &a)?, derive("negate", &b)?);
        assert_ne!(derive("negate", &a)?, derive("square", &a)?);
        Ok(())
    }
}
