//! The state of a store, and of its server, as `refmap status --json` and the status page have it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub store: String,
    pub snapshot: Option<Uuid>,
    /// All that is on disk, and the most that may be.
    pub used_bytes: u64,
    pub quota_bytes: Option<u64>,
    /// How much of that is links, which are caches.
    pub link_bytes: u64,
    /// Why its file system suits a store badly.
    pub warning: Option<String>,
    /// The outputs of jobs that keep their tables from collection until they are resumed.
    pub unfinished_jobs: Vec<String>,
    pub tables: Vec<TableStatus>,
    pub old_versions: Vec<OldVersion>,
    pub arrays: Vec<ArrayStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableStatus {
    pub name: String,
    pub version: Uuid,
    pub rows: u64,
    /// A name for each value of a probe of the table's own index.
    pub key: Vec<String>,
    /// A few words on each index.
    pub indexes: Vec<String>,
    pub columns: Vec<ColumnStatus>,
    pub data_bytes: u64,
    pub index_bytes: u64,
    /// How much of the data and the index is in memory.
    pub resident_bytes: u64,
    pub loaded_at: DateTime<Utc>,
    pub path: String,
    pub source: Vec<String>,
    pub readers: Vec<Process>,
    /// Why the table cannot be opened.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnStatus {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OldVersion {
    pub table: String,
    pub version: Uuid,
    pub bytes: u64,
    pub readers: Vec<Process>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    /// The memory that is its own, which mapped tables are not.
    pub private_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArrayStatus {
    pub name: String,
    pub id: Uuid,
    pub shape: Vec<u64>,
    pub dtype: String,
    pub bytes: u64,
    pub sealed: bool,
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    pub version: String,
    pub started_at: DateTime<Utc>,
    pub pipelines: Vec<PipelineStatus>,
    /// The source that it follows, and why the last pull from there failed.
    pub following: Option<String>,
    pub follow_error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PipelineStatus {
    pub name: String,
    /// Why its tables could not be loaded the last time that was tried.
    pub refresh_error: Option<String>,
    pub refreshed_at: Option<DateTime<Utc>>,
    pub events: u64,
    pub stages: Vec<StageStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageStatus {
    pub name: String,
    pub rows: u64,
    pub passed: u64,
}
