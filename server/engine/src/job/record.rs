//! What has been done in an output folder. `FORMAT.md` specifies its files, each of which is written once.
//!
//! A *run* fixes the pipeline, the tables and the schema for some inputs, and is open until a job ends it. A *part*
//! says what some inputs became. It is recorded before its files take their names, and counts only while they are
//! there, so a job can be killed at any moment.

use std::collections::{BTreeMap, HashSet};

use refmap_ingest::map_in_parallel;
use refmap_schemas::TableName;
use refmap_schemas::report::JobReport;
use refmap_store::{Snapshot, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::names::REJECTS;
use super::place::Place;
use crate::Result;

pub(super) const FOLDER: &str = "_job";
const READERS: usize = 8;

/// Each column's name and Arrow type.
pub(super) type Columns = Vec<(String, String)>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    pub number: u64,
    /// A digest of the pipeline's files, parameters and reading settings.
    pub pipeline: String,
    pub format: String,
    pub snapshot: Uuid,
    /// Each table's version, and a digest of what it holds.
    pub tables: BTreeMap<TableName, (Uuid, String)>,
    /// Those that the plan reads.
    pub events: Columns,
    pub output: Columns,
    /// Whether types came from all the rows, and not a sample.
    pub is_surveyed: bool,
    pub is_row_by_row: bool,
    /// How many shards there are, and the inputs that they divide.
    pub shards: Option<(usize, Vec<String>)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Part {
    pub run: u64,
    /// Each input's location and stamp.
    pub inputs: BTreeMap<String, String>,
    /// Each file's name and size.
    pub outputs: BTreeMap<String, u64>,
    pub report: JobReport,
}

pub(super) struct Record {
    pub latest: Option<Run>,
    /// The number of the last run that was ended.
    pub last_ended: u64,
    /// Those whose files are all there, oldest first.
    pub parts: Vec<Part>,
    /// Files that refmap wrote for parts that were never completed.
    pub orphans: Vec<String>,
    /// Every file at the top of the folder and among its rejects, with its size.
    pub present: BTreeMap<String, u64>,
    pub own_files: Vec<String>,
}

pub(super) fn run_name(number: u64) -> String {
    format!("{FOLDER}/run-{number:08}.json")
}

pub(super) fn end_name(number: u64) -> String {
    format!("{FOLDER}/run-{number:08}.end")
}

pub(super) fn parts_name(run: u64) -> String {
    format!("{FOLDER}/parts-{run:08}-{}.json", Uuid::now_v7())
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a record has only text keys")
}

fn parse<T: DeserializeOwned>(place: &Place, name: &str) -> Result<T> {
    serde_json::from_slice(&place.read(name)?)
        .map_err(|error| place.refuse(format!("its {name} is not refmap's: {error}")))
}

impl Record {
    /// Reads only the runs.
    pub fn open_run(place: &Place) -> Result<Option<Run>> {
        let names = place.list(FOLDER)?;
        Ok(latest_run(place, &names)?.filter(|run| !names.contains_key(&end_name(run.number))))
    }

    pub fn read(place: &Place) -> Result<Self> {
        // Files first: another shard records each one before it appears.
        let mut present = place.list("")?;
        present.extend(place.list(REJECTS)?);
        let names = place.list(FOLDER)?;
        let groups = names.keys().filter(|name| name.starts_with(&format!("{FOLDER}/parts-"))).collect::<Vec<_>>();
        let recorded: Vec<Vec<Part>> = map_in_parallel(groups, READERS, |name| parse(place, name))?;
        let (mut parts, mut orphans, mut claimed) = (Vec::new(), Vec::new(), HashSet::new());
        for part in recorded.into_iter().flatten().rev() {
            let is_ours =
                |(name, bytes): &(&String, &u64)| claimed.insert(name.to_string()) && present.get(*name) == Some(bytes);
            let ours: Vec<String> = part.outputs.iter().filter(is_ours).map(|(name, _)| name.clone()).collect();
            if ours.len() == part.outputs.len() { parts.push(part) } else { orphans.extend(ours) }
        }
        parts.reverse();
        let ended =
            |name: &String| name.strip_prefix(FOLDER)?.strip_prefix("/run-")?.strip_suffix(".end")?.parse().ok();
        let last_ended = names.keys().filter_map(ended).max().unwrap_or(0);
        Ok(Self {
            latest: latest_run(place, &names)?,
            last_ended,
            parts,
            orphans,
            present,
            own_files: names.into_keys().collect(),
        })
    }

    pub fn open(&self) -> Option<&Run> {
        self.latest.as_ref().filter(|run| run.number > self.last_ended)
    }
}

fn latest_run(place: &Place, names: &BTreeMap<String, u64>) -> Result<Option<Run>> {
    let is_run = |name: &&String| name.starts_with(&format!("{FOLDER}/run-")) && name.ends_with(".json");
    names.keys().rfind(is_run).map(|name| parse(place, name)).transpose()
}

/// Each table's version, and a digest that is the same wherever the same rows were loaded in the same way.
pub(super) fn describe_tables(snapshot: &Snapshot) -> BTreeMap<TableName, (Uuid, String)> {
    let describe = |(name, entry): (&TableName, &refmap_schemas::TableEntry)| {
        let indexes: Vec<_> = entry.indexes.iter().map(|index| (&index.name, &index.definition)).collect();
        let digest = xxhash_rust::xxh3::xxh3_64(&to_json(&(&entry.data, indexes)));
        (name.clone(), (entry.version, format!("{digest:016x}")))
    };
    snapshot.manifest().tables.iter().map(describe).collect()
}

impl Run {
    /// Its tables: the very versions or, in another machine's store, current ones that hold the same.
    pub fn pin(&self, store: &Store, at_hand: Option<&Snapshot>) -> Result<Snapshot> {
        let alike = at_hand.map(describe_tables).unwrap_or_default();
        let choose = |(name, (version, digest)): (&TableName, &(Uuid, String))| {
            (name.clone(), alike.get(name).filter(|(_, ours)| ours == digest).map_or(*version, |(ours, _)| *ours))
        };
        Ok(store.snapshot_of(self.tables.iter().map(choose))?.named(self.snapshot))
    }
}
