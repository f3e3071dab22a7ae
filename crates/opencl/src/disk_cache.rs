//! Compiled programs and tuning results on disk, so that a later process neither compiles nor tunes again.
//!
//! The cache maps a text to some bytes: a program's whole source to the driver's binary, or to the compiler's log if
//! it does not build; and the description of a product to the name of its fastest variant. Each entry is one file.
//!
//! ```text
//! file name   digest(device, key), in hexadecimal
//! contents    digest(device, key, value), 16 bytes | value
//! ```
//!
//! The device stands for its platform, its name, its version and its driver's, so a new driver starts afresh.
//! The second digest makes a damaged file a miss, since a driver may crash on a damaged binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::DeviceInfo;

/// Where compiled programs and tuning results are kept between processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheDir {
    /// `inferrite/opencl` in the user's cache folder, or `opencl` in `$INFERRITE_CACHE_DIR` if that is set.
    #[default]
    Default,
    /// This folder, which is made when it is first needed.
    At(PathBuf),
    /// Nothing is read from disk or written to it.
    Off,
}

/// A 128-bit hash.
type Digest = [u8; 16];

/// One device's entries. An entry that cannot be read is a miss, and one that cannot be written is dropped.
pub(crate) struct DiskCache {
    /// `None` if the cache is off.
    folder: Option<PathBuf>,
    device: Digest,
}

impl DiskCache {
    pub fn new(dir: &CacheDir, device: &DeviceInfo) -> Self {
        let folder = match dir {
            CacheDir::Default => default_folder(),
            CacheDir::At(folder) => Some(folder.clone()),
            CacheDir::Off => None,
        };
        Self { folder, device: digest((&device.platform, &device.name, &device.version, &device.driver)) }
    }

    pub fn is_on(&self) -> bool {
        self.folder.is_some()
    }

    pub fn read(&self, key: &str) -> Option<Vec<u8>> {
        let entry = fs::read(self.folder.as_ref()?.join(self.file_name(key))).ok()?;
        let (checksum, value) = entry.split_first_chunk()?;
        (*checksum == self.checksum(key, value)).then(|| value.to_vec())
    }

    pub fn write(&self, key: &str, value: &[u8]) {
        if let Some(folder) = &self.folder {
            // Without the entry, the next process only starts more slowly.
            self.replace_entry(folder, key, value).ok();
        }
    }

    /// Writes a temporary file and renames it, so that other processes see all of the entry or none.
    fn replace_entry(&self, folder: &Path, key: &str, value: &[u8]) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&self.checksum(key, value))?;
        file.write_all(value)?;
        file.persist(folder.join(self.file_name(key)))?;
        Ok(())
    }

    fn file_name(&self, key: &str) -> String {
        format!("{:032x}", u128::from_le_bytes(digest((self.device, key))))
    }

    fn checksum(&self, key: &str, value: &[u8]) -> Digest {
        digest((self.device, key, value))
    }
}

/// The folder of [`CacheDir::Default`], unless the user has no cache folder.
fn default_folder() -> Option<PathBuf> {
    let root = match env::var_os("INFERRITE_CACHE_DIR") {
        Some(root) if !root.is_empty() => PathBuf::from(root),
        _ => dirs::cache_dir()?.join("inferrite"),
    };
    Some(root.join("opencl"))
}

/// Two 64-bit hashes with different salts, side by side.
fn digest(value: impl Hash) -> Digest {
    bytemuck::cast([0u8, 1].map(|salt| {
        let mut hasher = DefaultHasher::new();
        (salt, &value).hash(&mut hasher);
        hasher.finish()
    }))
}
