//! Recognises the original PV of an import: a `hostPath` or `local` PV that names a directory on a
//! node. No I/O.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::PersistentVolume;

/// The annotation that an import leaves on the original PV. Its value is the name of the copy's PV.
pub const IMPORTED_AS: &str = "croft.local/imported-as";

/// Returns the normalised path of a `hostPath` or `local` PV, and `None` for any other PV.
pub fn host_directory(pv: &PersistentVolume) -> Option<PathBuf> {
    let spec = pv.spec.as_ref()?;
    let path = match &spec.host_path {
        Some(host_path) => &host_path.path,
        None => &spec.local.as_ref()?.path,
    };
    Some(Path::new(path).components().collect())
}
