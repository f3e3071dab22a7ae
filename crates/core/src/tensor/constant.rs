//! Tensors that are known before a model runs: weights, and whatever is computed from them alone.
//!
//! A large constant takes memory only while it is read. Until then it is a place in a file, or a recipe:
//!
//! ```text
//! weights in the file ──Transpose──> derived ──Mul──> derived ──read──> packed by a backend
//!                                               │
//!                                    a batch norm's factors
//! ```
//!
//! Every new family of shapes runs the rewrites again, and so makes these recipes again. That is cheap, because
//! making one computes nothing, and it gets the same [id](ConstantId) as before:
//!
//! | A constant that is | Has as its id |
//! |---|---|
//! | Stored in a model, and large | A serial number, which lasts because the [`Graph`](crate::Graph) keeps it |
//! | Small, or made from a [`Tensor`] | A hash of its contents |
//! | Derived (see `graph/fold.rs`) | A hash of the layer's [key](crate::Layer::key) and of its sources' ids |
//!
//! A backend [asks for packed weights](crate::backend::WeightStore::get_or_pack) by that id. While any cached plan
//! still holds them, it finds them, and the constant is never read.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::xxh3_128;

use super::blocks::BlockView;
use super::dense::{check_layout, check_length};
use super::in_file::InFile;
use super::packed::Packed;
use crate::{DataType, Element, Result, SharedBytes, Tensor, TensorInfo, TensorView};

/// Constants up to this size are identified by their contents, and computed as soon as they are folded.
pub(crate) const SMALL_BYTES: usize = 512;

/// Names a constant's description and contents. Equal ids mean equal constants.
///
/// A constant that is derived again from the same sources, as happens for each new input shape, gets the
/// same id, and so does one that is made again from an equal [`Tensor`]. Whatever was packed from it is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId([u64; 2]);

impl ConstantId {
    /// Two 64-bit hashes of the key, each with another prefix, so that collisions can be ignored.
    pub(super) fn of(key: impl Hash) -> Self {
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
    /// Empty at first if it is a hash of the contents, which is computed only when it is asked for.
    id: OnceLock<ConstantId>,
    /// The id of the constant that this one reinterprets, if it does.
    original: Option<ConstantId>,
    storage: Storage,
    /// See [`Constant::held_bytes`].
    held_bytes: usize,
}

/// Where the contents are.
#[derive(Clone)]
enum Storage {
    /// In memory, or in a mapped file.
    Bytes(SharedBytes),
    /// In a file that is read on demand.
    InFile(Arc<InFile>),
    /// Nowhere: they are computed on demand.
    Derived(Arc<Derivation>),
}

/// How a constant is computed from others.
struct Derivation {
    compute: Box<dyn Fn() -> Result<Tensor> + Send + Sync>,
    /// The length of the longest chain of derivations that ends in this one.
    depth: usize,
    /// How many layers are computed each time that it is read.
    layers_per_read: usize,
    /// Present where the result is kept once it has been computed.
    kept: Option<OnceLock<SharedBytes>>,
    /// Present where `compute` only decodes another form, which a backend may use as it is.
    encoding: Option<Encoding>,
}

/// A form that a constant is stored in, and that is cheaper to read than the constant itself.
pub(super) enum Encoding {
    Packed(Arc<Packed>),
    Blocks(BlockView),
    /// `f32` that was cast from this constant of `f16` or `bf16`.
    Halves(Constant),
    /// The transpose of this matrix.
    Transposed(Constant),
}

impl Derivation {
    /// Each read computes all the layers again, so a result that takes more than these is kept. The limit lies
    /// above what unpacking, scaling and transposing a weight take, since keeping weights would double their memory.
    const MAX_LAYERS_PER_READ: usize = 24;
    /// Reading recurses through the sources, so a longer chain is cut by computing it at once.
    const MAX_DEPTH: usize = 48;

    fn read(&self) -> Result<SharedBytes> {
        if let Some(bytes) = self.kept.as_ref().and_then(OnceLock::get) {
            return Ok(bytes.clone());
        }
        let (_info, bytes) = (self.compute)()?.into_parts();
        let bytes = SharedBytes::new(bytes);
        Ok(match &self.kept {
            Some(kept) => kept.get_or_init(|| bytes).clone(),
            None => bytes,
        })
    }
}

impl Constant {
    /// Wraps stored values without copying them.
    pub fn new(info: TensorInfo, bytes: SharedBytes) -> Result<Self> {
        check_length(&info, &bytes)?;
        let is_small = bytes.len() <= SMALL_BYTES;
        let storage = match bytes.in_file() {
            Some(place) if is_small => Storage::Bytes(place.read()?),
            Some(place) => Storage::InFile(Arc::new(place)),
            None => Storage::Bytes(bytes),
        };
        // A model's weights live as long as the model, so they need not be read to be recognised.
        let id = if is_small { OnceLock::new() } else { ConstantId::unique().into() };
        Ok(Self::from_parts(info, id, storage, 0))
    }

    /// A constant that `compute` makes from `sources`. `recipe` holds all else that the result depends on.
    ///
    /// The caller must keep to that: the id is a hash of the two, and of `info`.
    pub(crate) fn derived(
        info: TensorInfo,
        recipe: impl Hash,
        sources: &[Option<Constant>],
        compute: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        let ids: Vec<_> = sources.iter().map(|source| source.as_ref().map(Self::id)).collect();
        let id = ConstantId::of((recipe, ids, &info));
        Self::from_derivation(info, id, sources.iter().flatten(), None, Box::new(compute))
    }

    /// Like [`Self::derived`], where `expand` decodes the bytes of `sources`, whatever their types and shapes.
    pub(super) fn encoded(
        info: TensorInfo,
        recipe: impl Hash,
        sources: &[Constant],
        encoding: Encoding,
        expand: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        let id = ConstantId::of((recipe, Vec::from_iter(sources.iter().map(Self::bytes_id)), &info));
        Self::from_derivation(info, id, sources.iter(), Some(encoding), Box::new(expand))
    }

    /// The `f32` that `widen` makes of a constant of 16-bit floats. It remembers them: see [`Self::halves`].
    pub(crate) fn widened(
        halves: &Self,
        widen: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        let info = TensorInfo::plain(DataType::F32, *halves.info().shape());
        let (recipe, encoding) = (halves.info().dtype(), Encoding::Halves(halves.clone()));
        Self::encoded(info, recipe, std::slice::from_ref(halves), encoding, widen)
    }

    /// The same numbers in `f16` or `bf16`, if these are `f32` that were cast from those. Reading them takes half the
    /// memory, and no arithmetic.
    pub fn halves(&self) -> Option<Self> {
        let Some(Encoding::Halves(halves)) = self.encoding() else { return None };
        let info = TensorInfo::plain(halves.info().dtype(), *self.info().shape());
        halves.reinterpreted(info).ok().filter(|_| self.info().dtype() == DataType::F32)
    }

    /// What `transpose` makes of a matrix. It remembers that: see [`Self::untransposed`].
    pub(crate) fn transposed(
        matrix: &Self,
        info: TensorInfo,
        transpose: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::encoded(
            info,
            "transposed",
            std::slice::from_ref(matrix),
            Encoding::Transposed(matrix.clone()),
            transpose,
        )
    }

    /// The matrix that this one is the transpose of, if it was made that way.
    pub fn untransposed(&self) -> Option<&Self> {
        let Some(Encoding::Transposed(matrix)) = self.encoding() else { return None };
        let (info, original) = (self.info(), matrix.info());
        let is_as_made =
            info.element() == original.element() && info.shape().iter().eq(original.shape().iter().rev());
        is_as_made.then_some(matrix)
    }

    fn from_derivation<'a>(
        info: TensorInfo,
        id: ConstantId,
        sources: impl Iterator<Item = &'a Constant> + Clone,
        encoding: Option<Encoding>,
        compute: Box<dyn Fn() -> Result<Tensor> + Send + Sync>,
    ) -> Result<Self> {
        let derived_sources = || sources.clone().filter_map(Self::derivation);
        let layers = 1 + derived_sources().map(|source| source.layers_per_read).sum::<usize>();
        let is_kept = layers > Derivation::MAX_LAYERS_PER_READ;
        let derivation = Derivation {
            compute,
            depth: 1 + derived_sources().map(|source| source.depth).max().unwrap_or(0),
            layers_per_read: if is_kept { 0 } else { layers },
            kept: is_kept.then(OnceLock::new),
            encoding,
        };
        let len = info.byte_len();
        if derivation.depth > Derivation::MAX_DEPTH {
            return Ok(Self::from_parts(info, id.into(), Storage::Bytes(derivation.read()?), len));
        }
        let held = sources.map(Self::held_bytes);
        let held_bytes = held.fold(if is_kept { len } else { 0 }, usize::saturating_add);
        Ok(Self::from_parts(info, id.into(), Storage::Derived(Arc::new(derivation)), held_bytes))
    }

    fn from_parts(info: TensorInfo, id: OnceLock<ConstantId>, storage: Storage, held_bytes: usize) -> Self {
        // A constant may outlive the trace in which it was made.
        Self(Arc::new(Inner { info: info.pinned(), id, original: None, storage, held_bytes }))
    }

    fn derivation(&self) -> Option<&Derivation> {
        if let Storage::Derived(derivation) = &self.0.storage { Some(derivation) } else { None }
    }

    /// The same bytes under another description of the same size.
    pub fn reinterpreted(&self, info: TensorInfo) -> Result<Self> {
        crate::ensure!(info.byte_len() == self.info().byte_len(), "{} cannot be read as {info}", self.info());
        if info == *self.info() {
            return Ok(self.clone());
        }
        let (id, original) = match self.0.storage {
            Storage::Bytes(_) if info.byte_len() <= SMALL_BYTES => (OnceLock::new(), None),
            _ => (ConstantId::of((self.bytes_id(), &info)).into(), Some(self.bytes_id())),
        };
        let (storage, held_bytes) = (self.0.storage.clone(), self.held_bytes());
        Ok(Self(Arc::new(Inner { info: info.pinned(), id, original, storage, held_bytes })))
    }

    /// An id that a large constant shares with all its [reinterpretations](Self::reinterpreted).
    pub(super) fn bytes_id(&self) -> ConstantId {
        self.0.original.unwrap_or_else(|| self.id())
    }

    pub(super) fn encoding(&self) -> Option<&Encoding> {
        self.derivation()?.encoding.as_ref()
    }

    /// The type and shape.
    pub fn info(&self) -> &TensorInfo {
        &self.0.info
    }

    /// Whether the contents lie in a file, mapped or not, rather than in memory or in a recipe.
    pub fn is_in_file(&self) -> bool {
        match &self.0.storage {
            Storage::Bytes(bytes) => bytes.is_mapped(),
            Storage::InFile(_) => true,
            Storage::Derived(_) => false,
        }
    }

    /// Whether the contents are computed from other constants when they are read.
    pub fn is_derived(&self) -> bool {
        self.derivation().is_some()
    }

    /// The most memory that it keeps in use, with all that it is derived from, apart from a model's file.
    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes
    }

    /// The key under which to store anything prepared from this constant.
    pub fn id(&self) -> ConstantId {
        *self.0.id.get_or_init(|| match &self.0.storage {
            Storage::Bytes(bytes) => ConstantId::of((xxh3_128(bytes), self.info())),
            // Not reached: these get their ids when they are made.
            Storage::InFile(_) | Storage::Derived(_) => ConstantId::unique(),
        })
    }

    /// Makes the contents available, aligned. For a large constant this is real work: do it once.
    pub fn read(&self) -> Result<ConstantData> {
        let info = self.info().clone();
        let bytes = match &self.0.storage {
            Storage::Bytes(bytes) if check_layout(&info, bytes).is_ok() => bytes.clone(),
            // A file need not align its tensors.
            Storage::Bytes(bytes) => bytes.copy_and_release()?,
            Storage::InFile(place) => place.read()?,
            Storage::Derived(derivation) => derivation.read()?,
        };
        check_layout(&info, &bytes)?;
        Ok(ConstantData { info, bytes })
    }

    /// Like [`Self::read`], for a caller that holds on to the contents. Those in a mapped file are copied, so that
    /// runs do not depend on the file.
    pub fn read_to_keep(&self) -> Result<ConstantData> {
        match &self.0.storage {
            Storage::Bytes(bytes) if bytes.is_mapped() => {
                Ok(ConstantData { info: self.info().clone(), bytes: bytes.copy_and_release()? })
            }
            _ => self.read(),
        }
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        let (info, bytes) = tensor.into_parts();
        let len = bytes.len();
        Self::from_parts(info, OnceLock::new(), Storage::Bytes(SharedBytes::new(bytes)), len)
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
    /// The type and shape.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView::new_unchecked(self.info.clone(), &self.bytes)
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

#[cfg(test)]
mod tests {
    use super::*;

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
        let filled = |value| Tensor::from_fn(info.clone(), |_| value).map(Constant::from).ok();
        let (a, b) = (filled(1.0), filled(2.0));
        let derive = |recipe: &str, source: &Option<Constant>| {
            let shape = info.clone();
            Constant::derived(info.clone(), recipe, std::slice::from_ref(source), move || {
                Tensor::zeros(shape.clone())
            })
            .map(|constant| constant.id())
        };
        assert_eq!(derive("negate", &a)?, derive("negate", &filled(1.0))?);
        assert_ne!(derive("negate", &a)?, derive("negate", &b)?);
        assert_ne!(derive("negate", &a)?, derive("square", &a)?);
        Ok(())
    }
}
