//! The environment variables with which a user tries a phone's limits on another device, or gets at the programs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZero;
use std::path::PathBuf;
use std::{env, fs};

use crate::Error;

const KERNELS: &str = "INFERRITE_OPENCL_KERNELS";
const MAX_GROUP: &str = "INFERRITE_OPENCL_MAX_GROUP";
const SOURCES: &str = "INFERRITE_OPENCL_SOURCES";

/// A set of kernels that any device can be made to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Desktop,
    Phone,
}

/// The family that the user has asked for.
pub(crate) fn forced_family() -> Result<Option<Family>, Error> {
    parse_family(&value_of(KERNELS))
}

/// The cap on the work-group limit of every kernel, which stands in for what a phone's driver may impose.
pub(crate) fn stand_in_limit() -> Result<usize, Error> {
    parse_limit(&value_of(MAX_GROUP))
}

/// Writes a program for offline compilers, if the user has named a folder for that.
pub(crate) fn save_source(kernel_name: &str, source: &str) -> Result<(), Error> {
    let Some(folder) = env::var_os(SOURCES).filter(|folder| !folder.is_empty()).map(PathBuf::from) else {
        return Ok(());
    };
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let file = folder.join(format!("{kernel_name}_{:016x}.cl", hasher.finish()));
    fs::create_dir_all(&folder).and_then(|()| fs::write(&file, source)).map_err(|error| Error::BadVariable {
        name: SOURCES,
        reason: format!("cannot write {}: {error}", file.display()),
    })
}

/// An unset variable counts as empty.
fn value_of(name: &str) -> String {
    env::var_os(name).unwrap_or_default().to_string_lossy().into_owned()
}

fn parse_family(value: &str) -> Result<Option<Family>, Error> {
    match value {
        "" => Ok(None),
        "desktop" => Ok(Some(Family::Desktop)),
        "phone" => Ok(Some(Family::Phone)),
        _ => Err(Error::BadVariable {
            name: KERNELS,
            reason: format!("{value:?} is neither phone nor desktop"),
        }),
    }
}

fn parse_limit(value: &str) -> Result<usize, Error> {
    if value.is_empty() {
        return Ok(usize::MAX);
    }
    value.parse().map(NonZero::get).map_err(|_| Error::BadVariable {
        name: MAX_GROUP,
        reason: format!("{value:?} is not a whole number above zero"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_named_with_its_variable() {
        assert_eq!(["64", ""].map(|value| parse_limit(value).ok()), [Some(64), Some(usize::MAX)]);
        assert_eq!(
            ["phone", ""].map(|value| parse_family(value).ok()),
            [Some(Some(Family::Phone)), Some(None)]
        );
        for value in ["0", "-1", "many"] {
            assert!(
                parse_limit(value).unwrap_err().to_string().starts_with(&format!("{MAX_GROUP}: {value:?}"))
            );
            assert!(
                parse_family(value).unwrap_err().to_string().starts_with(&format!("{KERNELS}: {value:?}"))
            );
        }
    }
}
