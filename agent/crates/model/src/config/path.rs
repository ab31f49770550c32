//! Deserializers for the paths in the configuration file, which must all be absolute.

use std::path::{Component, PathBuf};

use serde::{Deserialize, Deserializer, de::Error};

/// Reads an absolute path, and drops `.` and doubled or trailing slashes. Refuses `..`, because
/// after a symbolic link it does not mean the parent that the text shows.
pub fn absolute<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let path = PathBuf::from(String::deserialize(deserializer)?);
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        let message = format!("{} must be an absolute path without ..", path.display());
        return Err(D::Error::custom(message));
    }
    Ok(path.components().collect())
}

/// Reads an [`absolute`] path into an optional field.
pub fn optional_absolute<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<PathBuf>, D::Error> {
    absolute(deserializer).map(Some)
}

/// Reads a list of [`absolute`] paths.
pub fn absolute_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    #[derive(Deserialize)]
    struct Absolute(#[serde(deserialize_with = "absolute")] PathBuf);

    let paths = Vec::<Absolute>::deserialize(deserializer)?;
    Ok(paths.into_iter().map(|path| path.0).collect())
}
