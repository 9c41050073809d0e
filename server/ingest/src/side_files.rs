//! Names that begin with `.` or `_`, which tools write beside data and which are not data.

use std::path::Path;

pub(crate) fn side_components(path: &Path) -> usize {
    path.iter().filter(|component| is_side_file(Path::new(component))).count()
}

pub(crate) fn is_side_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}
