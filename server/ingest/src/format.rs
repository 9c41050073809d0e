//! What kind of file this is. Its first bytes decide, so a wrong or missing extension does no harm.

use std::io::Read;

use crate::{Result, SourceFile};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Parquet,
    ArrowFile,
    ArrowStream,
    Text(Container),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Container {
    None,
    Gzip,
    Zstd,
    /// A sheet is read as the delimited text that it would be saved as.
    Workbook,
}

impl Format {
    pub fn detect(file: &SourceFile) -> Result<Self> {
        let mut head = Vec::new();
        file.open()?.reader(0).take(8).read_to_end(&mut head).map_err(|error| file.unreadable(error))?;
        Ok(match head.as_slice() {
            [b'P', b'A', b'R', b'1', ..] => Self::Parquet,
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0] => Self::ArrowFile,
            [0xFF, 0xFF, 0xFF, 0xFF, ..] => Self::ArrowStream,
            [0x1F, 0x8B, ..] => Self::Text(Container::Gzip),
            [0x28, 0xB5, 0x2F, 0xFD, ..] => Self::Text(Container::Zstd),
            [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => Self::Text(Container::Workbook),
            _ if file.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("parquet")) => {
                return Err(file.unreadable("it is named as Parquet, but does not begin as a Parquet file does"));
            }
            _ => Self::Text(Container::None),
        })
    }
}
