//! What an array holds, and how its file says so. `FORMAT.md` specifies the file.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::FieldNode;
use uuid::Uuid;

use crate::disk::{ALIGNMENT, Framing};

#[derive(Clone, Debug, PartialEq)]
pub struct ArraySpec {
    /// As NumPy's array interface spells it, such as `<i4`.
    pub dtype: String,
    pub item_bytes: u64,
    /// In C order.
    pub shape: Vec<u64>,
}

impl ArraySpec {
    pub fn bytes(&self) -> u128 {
        self.shape.iter().fold(self.item_bytes.into(), |bytes: u128, &length| bytes.saturating_mul(length.into()))
    }

    /// The file's bytes before the elements, and after them and their padding.
    pub(super) fn framing(&self, id: Uuid, bytes: u64) -> (Vec<u8>, u64, Vec<u8>) {
        let metadata = [
            ("refmap.id", id.to_string()),
            ("refmap.dtype", self.dtype.clone()),
            ("refmap.item_bytes", self.item_bytes.to_string()),
            ("refmap.shape", format!("{:?}", self.shape)),
        ];
        let metadata: HashMap<String, String> = metadata.into_iter().map(|(key, value)| (key.into(), value)).collect();
        let schema = Schema::new(vec![Field::new("data", DataType::LargeBinary, false)]).with_metadata(metadata);
        let offsets = [0, bytes].map(u64::to_le_bytes).concat();
        let Framing { mut head, body_bytes, tail } =
            Framing::new(&schema, 1, &[FieldNode::new(1, 0)], [0, offsets.len() as u64, bytes].into_iter());
        let tail_start = head.len() as u64 + body_bytes;
        head.extend(offsets);
        head.resize(head.len().next_multiple_of(ALIGNMENT as usize), 0);
        (head, tail_start, tail)
    }

    pub(super) fn from_schema(schema: &Schema) -> Option<(Uuid, Self)> {
        let get = |key: &str| schema.metadata().get(key);
        let spec = Self {
            dtype: get("refmap.dtype")?.clone(),
            item_bytes: get("refmap.item_bytes")?.parse().ok()?,
            shape: serde_json::from_str(get("refmap.shape")?).ok()?,
        };
        Some((get("refmap.id")?.parse().ok()?, spec))
    }
}
