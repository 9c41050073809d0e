//! Decides what a job has left to do in its folder.

mod begin;
mod conclude;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use arrow::datatypes::Field;
use refmap_ingest::SourceFile;
use refmap_store::{Snapshot, Store};

use crate::job::names::output_names;
use crate::job::place::{Claim, Place};
use crate::job::record::{self, Part, Record, Run};
use crate::job::{Folder, Shard};
use crate::{Progress, Result};

const SUCCESS: &str = "_SUCCESS";
const REPORT: &str = "_report.json";
const START_AGAIN: &str = "hint: choose another folder, or pass --overwrite to remove the earlier results";

pub(super) struct Ledger<'a> {
    pub place: Place,
    folder: &'a Folder,
    store: &'a Store,
    pipeline: String,
    record: Record,
    /// Each input's location and stamp.
    stamps: HashMap<String, String>,
    /// Parts that this job replaces. Their files go when it begins.
    outdated: Vec<Part>,
    /// Whether this job has opened a run, or taken one up.
    pub has_begun: bool,
    _claim: Claim,
}

/// The inputs whose schema must be found, and which of them this job enriches.
pub(super) struct Work {
    pub files: Vec<SourceFile>,
    /// Positions in `files`, each with its output's name.
    pub pending: Vec<(usize, String)>,
    /// The columns that files outside `files` had.
    pub earlier: Vec<Field>,
    pub needs_survey: bool,
}

impl<'a> Ledger<'a> {
    /// Checks that enriching these files would neither destroy other data nor be mixed with it.
    pub fn open(
        store: &'a Store,
        folder: &'a Folder,
        pipeline: String,
        files: &[SourceFile],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let place = Place::new(store, &folder.path)?;
        if folder.overwrite && folder.shard.is_some() {
            return Err(
                place.refuse("one shard would remove the work of another\nhint: remove the folder before they start")
            );
        }
        let lock_name = format!("{}/shard-{}.lock", record::FOLDER, folder.shard.map_or(0, |shard| shard.number));
        let _claim = place.claim(store, folder.shard, &lock_name)?;
        let stamps = files.iter().map(|file| (file.location(), file.stamp.clone())).collect();
        let mut ledger = Self {
            record: Record::read(&place)?,
            place,
            folder,
            store,
            pipeline,
            stamps,
            outdated: Vec::new(),
            has_begun: false,
            _claim,
        };
        ledger.check_files()?;
        ledger.sort_parts(progress)?;
        Ok(ledger)
    }

    fn check_files(&self) -> Result<()> {
        let Record { parts, orphans, present, .. } = &self.record;
        let ours: HashSet<&String> = parts.iter().flat_map(|part| part.outputs.keys()).chain(orphans).collect();
        let home = self.place.location();
        if let Some(name) = ours.iter().find(|name| self.stamps.contains_key(&format!("{home}/{name}"))) {
            return Err(self
                .place
                .refuse(format!("this job's own input {name} would be replaced\nhint: choose another folder")));
        }
        let is_foreign = |name: &&String| {
            let is_like_ours = !name.starts_with(['_', '.'])
                && Path::new(name).extension().is_some_and(|end| end == self.folder.format.extension());
            is_like_ours && !ours.contains(name)
        };
        present.keys().find(is_foreign).map_or(Ok(()), |name| {
            Err(self.place.refuse(format!("it holds {name}, which refmap did not write\nhint: choose another folder")))
        })
    }

    /// Moves the parts that must be done again to `outdated`.
    fn sort_parts(&mut self, progress: &dyn Progress) -> Result<()> {
        let Some(run) = self.record.latest.as_ref().filter(|_| !self.folder.overwrite) else {
            self.outdated = std::mem::take(&mut self.record.parts);
            return Ok(());
        };
        let is_shared = self.record.open().is_some() && self.folder.shard.is_some();
        if !self.is_same_job(run) && (is_shared || !self.record.parts.is_empty()) {
            return Err(self
                .place
                .refuse(format!("it holds the results of another pipeline, parameter or format\n{START_AGAIN}")));
        }
        let unnamed = |part: &Part| part.inputs.keys().find(|&input| !self.stamps.contains_key(input)).cloned();
        let is_changed = |part: &Part| {
            let is_whole = run.is_row_by_row || part.inputs.len() == self.stamps.len();
            !is_whole || part.inputs.iter().any(|(input, then)| self.stamps.get(input).is_some_and(|now| now != then))
        };
        let (outdated, kept): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.record.parts).into_iter().partition(is_changed);
        // Inputs that have since been deleted leave no doubt: their results are all that is left of them.
        let is_meant =
            |input: &String| self.folder.append || (Path::new(input).is_absolute() && !Path::new(input).exists());
        let doubtful = kept.iter().filter_map(unnamed).find(|input| !is_meant(input) || !run.is_row_by_row);
        if let Some(input) = outdated.iter().find_map(unnamed).or(doubtful) {
            let append = if run.is_row_by_row { ", or --append to keep them" } else { "" };
            return Err(self.place.refuse(format!(
                "it holds the results of {input}, which this job does not read\n{START_AGAIN}{append}"
            )));
        }
        if let (false, gone @ 1..) = (self.folder.append, kept.iter().filter_map(unnamed).count()) {
            progress.notice(&format!(
                "{} also holds the results of {gone} input(s) that no longer exist",
                self.place.shown
            ));
        }
        if let Some(input) = outdated.first().and_then(|part| part.inputs.keys().next()).filter(|_| run.is_row_by_row) {
            progress.notice(&format!("{input} has changed, so its results are replaced"));
        }
        (self.record.parts, self.outdated) = (kept, outdated);
        Ok(())
    }

    /// The run that this job continues.
    pub fn open_run(&self) -> Option<&Run> {
        self.record.open().filter(|run| !self.folder.overwrite && self.is_same_job(run))
    }

    fn is_same_job(&self, run: &Run) -> bool {
        run.pipeline == self.pipeline && run.format == self.folder.format.extension()
    }

    fn finished_parts(&self) -> impl Iterator<Item = &Part> {
        self.record.parts.iter().filter(|part| part.run <= self.record.last_ended)
    }

    /// How many inputs have results already.
    pub fn done(&self) -> usize {
        self.record
            .parts
            .iter()
            .flat_map(|part| part.inputs.keys())
            .filter(|&input| self.stamps.contains_key(input))
            .count()
    }

    /// Whether earlier results came from other versions of these tables.
    pub fn used_other_tables(&self, snapshot: &Snapshot) -> bool {
        let digests =
            |tables: &BTreeMap<_, (_, String)>| tables.values().map(|(_, digest)| digest.clone()).collect::<Vec<_>>();
        let latest = self.record.latest.as_ref().filter(|_| self.finished_parts().next().is_some());
        latest.is_some_and(|run| digests(&run.tables) != digests(&record::describe_tables(snapshot)))
    }

    pub fn work(&self, files: &[SourceFile]) -> Result<Work> {
        let inputs_of = |parts: &mut dyn Iterator<Item = &Part>| {
            parts.flat_map(|part| part.inputs.keys().cloned()).collect::<HashSet<_>>()
        };
        let (finished, done) = (inputs_of(&mut self.finished_parts()), inputs_of(&mut self.record.parts.iter()));
        let mut taken = HashMap::new();
        for part in &self.record.parts {
            taken.extend(part.outputs.keys().map(|name| (name.to_lowercase(), part)));
        }
        let names = output_names(files.iter(), self.folder.format, |name| taken.contains_key(&name.to_lowercase()));
        let mut inputs: Vec<_> = files.iter().zip(names).map(|(file, name)| (file.location(), file, name)).collect();
        inputs.retain(|(location, ..)| !finished.contains(location));

        let joined = self.open_run().and_then(|run| run.shards.as_ref()).zip(self.folder.shard);
        let divided: Vec<&String> = match joined {
            Some(((count, _), shard)) if *count != shard.count => {
                return Err(self
                    .place
                    .refuse(format!("its unfinished job has {count} shards\nhint: give that number, or no --shard")));
            }
            Some(((_, divided), _)) => divided.iter().collect(),
            None => inputs.iter().map(|(location, ..)| location).collect(),
        };
        let Shard { number, count } = self.folder.shard.unwrap_or(Shard { number: 1, count: 1 });
        let own: HashSet<String> = divided
            .into_iter()
            .skip(number - 1)
            .step_by(count)
            .filter(|&input| !done.contains(input))
            .cloned()
            .collect();
        if joined.is_some() {
            if let Some(input) = own.iter().find(|&input| !self.stamps.contains_key(input)) {
                return Err(self.place.refuse(format!(
                    "another shard read {input}, and this one does not\nhint: give all the same inputs"
                )));
            }
            inputs.retain(|(location, ..)| own.contains(location));
        }
        let seed =
            self.record.latest.iter().filter(|_| joined.is_some() || !finished.is_empty()).flat_map(|run| &run.events);
        let pending = inputs.iter().enumerate().filter(|(_, (location, ..))| own.contains(location));
        Ok(Work {
            pending: pending.map(|(position, (.., name))| (position, name.clone())).collect(),
            earlier: seed
                .map(|(name, data_type)| Ok(Field::new(name, data_type.parse()?, true)))
                .collect::<Result<_>>()?,
            needs_survey: joined.is_none() && self.open_run().is_some_and(|run| run.is_surveyed),
            files: inputs.into_iter().map(|(_, file, _)| file.clone()).collect(),
        })
    }
}
