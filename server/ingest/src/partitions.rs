//! The columns that Hive's folders give, as in `day=2027-01-02/part.parquet`.

use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// From the unbroken run of such folders just above the file, outermost first.
pub(crate) fn partitions(location: &str) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let parse = |folder: &str| {
        let (name, value) = folder.split_once('=').filter(|(name, _)| !name.is_empty())?;
        Some((decode(name), (!value.is_empty() && value != NULL).then(|| decode(value))))
    };
    let mut columns: Vec<_> = location.rsplit('/').skip(1).map_while(parse).collect();
    columns.reverse();
    columns
}
