use std::ops::Deref;

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::ArrowNativeType;
use refmap_store::SharedArray;

use crate::{Error, Result};

/// A type that an array's elements can be read as.
pub trait Element: ArrowNativeType {
    /// NumPy's name for it.
    const DTYPE: &'static str;
}

macro_rules! elements {
    ($($element:ty => $dtype:literal),*) => {$(
        impl Element for $element {
            const DTYPE: &'static str = $dtype;
        }
    )*};
}

elements!(i8 => "|i1", i16 => "<i2", i32 => "<i4", i64 => "<i8", f32 => "<f4", f64 => "<f8");
elements!(u8 => "|u1", u16 => "<u2", u32 => "<u4", u64 => "<u8");

/// A sealed array, mapped. It derefs to its elements, in C order. Booleans are read as `u8`.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path();
/// # let spec = refmap_store::ArraySpec { dtype: "<i4".into(), item_bytes: 4, shape: vec![2, 3] };
/// # refmap_store::Store::open(path)?.create_array(&"result".parse()?, &spec)?.seal(Default::default())?;
/// let client = refmap_client::Client::open(path)?;
/// let result = client.array::<i32>("result")?;
/// assert_eq!(result.shape(), [2, 3]);
/// assert_eq!(result[..], [0; 6]);
/// assert!(client.array::<f32>("result").is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Array<T: Element> {
    elements: ScalarBuffer<T>,
    shape: Vec<u64>,
}

impl<T: Element> Array<T> {
    pub(crate) fn new(array: &SharedArray) -> Result<Self> {
        let spec = array.spec();
        if spec.dtype.replace("|b1", u8::DTYPE) != T::DTYPE {
            return Err(Error::ArrayType { name: array.name().clone(), dtype: spec.dtype.clone(), wanted: T::DTYPE });
        }
        Ok(Self { elements: array.sealed_bytes()?.into(), shape: spec.shape.clone() })
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }
}

impl<T: Element> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.elements
    }
}
