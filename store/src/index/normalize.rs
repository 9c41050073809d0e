//! The differences that an index ignores in text.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use icu_casemap::CaseMapper;
use icu_normalizer::ComposingNormalizer;
use refmap_schemas::Normalization::{self, *};

use crate::{Result, plain_type};

/// Text in its normal form. Other types come back as they are.
pub fn normalize(values: &ArrayRef, rules: &[Normalization]) -> Result<ArrayRef> {
    if rules.is_empty() || plain_type(values.data_type()) != DataType::Utf8 {
        return Ok(values.clone());
    }
    let [nfkc, case, nfc, trim, zeros] = [Nfkc, Case, Nfc, Trim, Zeros].map(|rule| rules.contains(&rule));
    let large = cast(values, &DataType::LargeUtf8)?;
    let (mut normal, mut lower) = (LargeStringBuilder::with_capacity(values.len(), 16 * values.len()), String::new());
    for value in large.as_string::<i64>() {
        let Some(value) = value else {
            normal.append_null();
            continue;
        };
        let mut text = Cow::Borrowed(value);
        if !value.is_ascii() {
            if nfkc {
                text = ComposingNormalizer::new_nfkc().normalize(value);
            }
            if case {
                text = CaseMapper::new().fold_string(&text).into_owned().into();
            }
            // Folding can take an accent off its letter.
            if nfc || nfkc {
                text = ComposingNormalizer::new_nfc().normalize(&text).into_owned().into();
            }
        } else if case {
            value.clone_into(&mut lower);
            lower.make_ascii_lowercase();
            text = Cow::Borrowed(&lower);
        }
        let mut text = if trim { text.trim() } else { &text };
        while zeros && text.len() > 1 && text.starts_with('0') {
            text = &text[1..];
        }
        normal.append_value(text);
    }
    Ok(Arc::new(normal.finish()))
}
