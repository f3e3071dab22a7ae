//! Compiled programs and tuning results on disk.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;
use std::{env, fs, io};

use crate::DeviceInfo;

/// Where compiled programs and tuning results are kept between processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CacheDir {
    /// `inferrite/opencl` in the user's cache folder, or `opencl` in `$INFERRITE_CACHE_DIR` if that is set.
    #[default]
    Default,
    /// This folder, which is made when it is first needed.
    At(PathBuf),
    /// Nowhere.
    Off,
}

/// One device's entries. An entry that cannot be read is a miss, and one that cannot be written is dropped.
///
/// Each is a file: a digest of its key and contents, then the contents.
pub(crate) struct Cache {
    folder: Option<PathBuf>,
    device: [u8; 16],
}

impl Cache {
    pub fn new(dir: &CacheDir, device: &DeviceInfo) -> Self {
        let folder = match dir {
            CacheDir::Default => (env::var_os("INFERRITE_CACHE_DIR").filter(|dir| !dir.is_empty()))
                .map(PathBuf::from)
                .or_else(|| Some(dirs::cache_dir()?.join("inferrite")))
                .map(|root| root.join("opencl")),
            CacheDir::At(folder) => Some(folder.clone()),
            CacheDir::Off => None,
        };
        Self { folder, device: digest((&device.platform, &device.name, &device.driver)) }
    }

    pub fn is_on(&self) -> bool {
        self.folder.is_some()
    }

    pub fn read(&self, key: &str) -> Option<Vec<u8>> {
        let entry = fs::read(self.folder.as_ref()?.join(self.file_name(key))).ok()?;
        let (check, contents) = entry.split_first_chunk()?;
        (*check == digest((self.device, key, contents))).then(|| contents.to_vec())
    }

    /// Replaces an entry in one step, so that other processes see all of it or none.
    pub fn write(&self, key: &str, contents: &[u8]) {
        let Some(folder) = &self.folder else { return };
        let attempt = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&digest((self.device, key, contents)))?;
            file.write_all(contents)?;
            file.persist(folder.join(self.file_name(key)))?;
            Ok(())
        };
        attempt().ok();
    }

    fn file_name(&self, key: &str) -> String {
        format!("{:032x}", u128::from_le_bytes(digest((self.device, key))))
    }
}

fn digest(value: impl Hash) -> [u8; 16] {
    bytemuck::cast([0u8, 1].map(|half| {
        let mut hasher = DefaultHasher::new();
        (half, &value).hash(&mut hasher);
        hasher.finish()
    }))
}
