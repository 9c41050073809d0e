//! Looks up rows and reads arrays in a local refmap store, in place.
//!
//! There is no daemon, runtime or thread: a [`Table`] is the store's own files, mapped.
//!
//! ```
//! use refmap_client::arrow::array::{AsArray, create_array};
//! use refmap_client::{Client, Scalar};
//! # let folder = tempfile::tempdir()?;
//! # let (path, store) = (folder.path(), refmap_store::Store::open(folder.path())?);
//! # let rows = arrow::array::record_batch!(("id", Utf8, ["C-11", "C-17"]), ("segment", Utf8, ["retail", "health"]))?;
//! # let mut writer = refmap_store::TableWriter::new(&store, "customers".parse()?, rows.schema_ref(), &refmap_schemas::TableSpec::indexed(refmap_schemas::IndexSpec::on(["id"])))?;
//! # writer.append(&rows)?;
//! # store.publish(vec![writer.seal(Default::default())?])?;
//!
//! let customers = Client::open(path)?.table("customers")?;
//!
//! let found = customers.lookup(&[create_array!(Utf8, ["C-17", "C-99"])], &["segment"])?;
//! let segments: Vec<_> = found[0].column(0).as_string::<i32>().iter().collect();
//! assert_eq!(segments, [Some("health"), None]);
//!
//! let row = customers.get(&[Scalar::Text("C-11")])?.expect("it is there");
//! assert_eq!(row.value("segment")?, Some(Scalar::Text("retail")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod array;
#[cfg(feature = "flight")]
pub mod flight;
mod table;

use std::path::Path;

pub use arrow;
pub use refmap_schemas::{AsOf, Direction, Tolerance};
use refmap_store::Store;
pub use refmap_store::{Error, Result, Scalar};

pub use crate::array::{Array, Element};
pub use crate::table::{Row, Table, to_array};

#[derive(Clone, Debug)]
pub struct Client {
    store: Store,
}

impl Client {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { store: Store::open(path)? })
    }

    /// The store that the `refmap` command would use: `REFMAP_STORE`, else the nearest `.refmap`.
    pub fn locate() -> Result<Self> {
        Ok(Self { store: Store::locate(None)? })
    }

    /// The current version of a table. Later loads and drops do not affect it.
    pub fn table(&self, name: &str) -> Result<Table> {
        Ok(self.store.table(name)?.into())
    }

    /// Several tables as they were at one moment, so that tables which were loaded together agree.
    pub fn tables<const COUNT: usize>(&self, names: [&str; COUNT]) -> Result<[Table; COUNT]> {
        let snapshot = self.store.snapshot()?;
        let tables = names.iter().map(|name| Ok(snapshot.table(name)?.into())).collect::<Result<Vec<Table>>>()?;
        Ok(tables.try_into().expect("there is a table for each name"))
    }

    /// A sealed array.
    pub fn array<T: Element>(&self, name: &str) -> Result<Array<T>> {
        Array::new(&self.store.array(name)?)
    }
}
