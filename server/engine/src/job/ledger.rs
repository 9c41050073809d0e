//! Decides what a job has left to do in its folder, and keeps the folder's record in step with it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use arrow::datatypes::{DataType, Field};
use refmap_ingest::SourceFile;
use refmap_schemas::report::{FileReport, JobReport};
use refmap_store::{Hold, Snapshot, Store, describe_type};

use super::names::{REJECTS, output_names};
use super::place::{Claim, Place};
use super::record::{self, Columns, Part, Record, Run, end_name, run_name, to_json};
use super::{Folder, Shard};
use crate::{Progress, Result, check_match_rates};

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

    /// Opens this run, or goes on with an open one like it, and returns its number. None means that the record has
    /// changed, so that the work must be decided again.
    pub fn begin(&mut self, mut run: Run) -> Result<Option<u64>> {
        let is_shared = self.folder.shard.is_some() && self.open_run().is_some();
        let latest = self.record.latest.as_ref().filter(|_| is_shared || !self.record.parts.is_empty());
        let change = latest.and_then(|latest| describe_change(latest, &run));
        if let Some(change) = change.as_ref().filter(|_| is_shared || self.finished_parts().next().is_some()) {
            return Err(self.place.refuse(change));
        }
        let is_alike = |open: &&Run| {
            describe_change(open, &run).is_none() && (self.folder.shard.is_none() || open.shards.is_some())
        };
        let continued = self.open_run().filter(is_alike).map(|open| open.number);
        run.number = continued.unwrap_or(self.record.latest.as_ref().map_or(0, |latest| latest.number) + 1);
        let witnesses = self.place.path_of(&run_name(run.number)).zip(self.place.path_of(&end_name(run.number)));
        let versions = run.tables.values().map(|(version, _)| *version).collect();
        if self.store.exists() {
            self.store.hold(&Hold { owner: self.place.location(), versions, witnesses })?;
        }

        // Old results go before new ones arrive, so that no moment shows a mixture.
        let is_widened = change.is_some();
        self.outdated.extend(self.record.parts.extract_if(.., |_| is_widened));
        // The orphans and outdated parts of a shared run may be another shard's, in the making.
        let stale = self
            .outdated
            .iter()
            .flat_map(|part| part.outputs.keys())
            .chain(&self.record.orphans)
            .filter(|_| !is_shared);
        let summaries = [SUCCESS, REPORT].into_iter().filter(|name| self.record.present.contains_key(*name));
        let removed: Vec<&str> = summaries.chain(stale.map(String::as_str)).collect();
        if self.folder.shard.is_some()
            && continued.is_none()
            && !self.place.write(&run_name(run.number), to_json(&run), true)?
        {
            return Ok(None);
        }
        if !removed.is_empty() {
            removed.iter().try_for_each(|name| self.place.remove(name))?;
            self.place.sync(&["", REJECTS])?;
        }
        if self.folder.shard.is_none() && continued.is_none() {
            self.place.write(&run_name(run.number), to_json(&run), false)?;
            if self.record.parts.is_empty() {
                self.record.own_files.iter().try_for_each(|name| self.place.remove(name))?;
            }
        }
        self.has_begun = true;
        Ok((!is_widened).then_some(run.number))
    }

    /// Ends the open run and lets go of its tables, so that a later job starts from the current ones.
    pub fn end(&self) -> Result<()> {
        if let Some(run) = Record::open_run(&self.place)? {
            self.place.sync(&["", REJECTS])?;
            self.place.write(&end_name(run.number), Vec::new(), false)?;
        }
        Ok(self.store.release(&self.place.location())?)
    }

    /// Writes the report and `_SUCCESS`, unless other shards have yet to finish. `own` is what this job did.
    /// Returns the report of the whole folder.
    pub fn conclude(&self, own: &JobReport) -> Result<Option<JobReport>> {
        let record = Record::read(&self.place)?;
        let done: HashSet<&String> = record.parts.iter().flat_map(|part| part.inputs.keys()).collect();
        let shards = record.open().and_then(|run| run.shards.as_ref()).filter(|_| self.folder.shard.is_some());
        let awaited: Vec<&String> =
            shards.map_or_else(|| self.stamps.keys().collect(), |(_, divided)| divided.iter().collect());
        if self.folder.shard.is_some() && !awaited.iter().all(|input| done.contains(input)) {
            // Nothing in object storage could tell this store, later, that the run has ended.
            self.place.path_of("").map_or_else(|| self.store.release(&self.place.location()), |_| Ok(()))?;
            return Ok(None);
        }
        let recent = || record.parts.iter().filter(|part| part.run > record.last_ended);
        if let Err(error) = check_match_rates(&self.summarize(recent(), own).stages) {
            recent().flat_map(|part| part.outputs.keys()).try_for_each(|name| self.place.remove(name))?;
            return self.end().and(Err(error));
        }
        let report = self.summarize(record.parts.iter(), own);
        if own.inputs > 0 || !own.failed.is_empty() || !record.present.contains_key(SUCCESS) || record.open().is_some()
        {
            self.place.write(REPORT, serde_json::to_vec_pretty(&report).map_err(std::io::Error::other)?, false)?;
            self.end()?;
            if own.failed.is_empty() {
                self.place.write(SUCCESS, Vec::new(), false)?;
            }
        }
        Ok(Some(report))
    }

    fn summarize<'p>(&self, parts: impl Iterator<Item = &'p Part>, own: &JobReport) -> JobReport {
        let mut report =
            JobReport { pipeline: own.pipeline.clone(), failed: own.failed.clone(), ..JobReport::default() };
        for Part { inputs, outputs, report: part, .. } in parts {
            report.add(part);
            report.snapshot.clone_from(&part.snapshot);
            report.outputs.extend(
                outputs.keys().filter(|name| !name.starts_with(REJECTS)).map(|name| self.folder.path.join(name)),
            );
            report.files.push(FileReport {
                inputs: inputs.keys().cloned().collect(),
                outputs: outputs.keys().cloned().collect(),
                snapshot: part.snapshot.clone(),
                rows_in: part.rows_in,
                rows_out: part.rows_out,
            });
        }
        for (stage, own) in report.stages.iter_mut().zip(&own.stages) {
            (stage.causes, stage.missed_keys) = (own.causes.clone(), own.missed_keys.clone());
        }
        report
    }
}

/// How a run's schema differs from an earlier one's, if it does.
fn describe_change(earlier: &Run, now: &Run) -> Option<String> {
    let differing = |earlier: &Columns, now: &Columns| {
        let column =
            now.iter().find(|column| !earlier.contains(column)).or(earlier.iter().find(|column| !now.contains(column)));
        column.cloned()
    };
    let (name, data_type) =
        differing(&earlier.events, &now.events).or_else(|| differing(&earlier.output, &now.output))?;
    let show =
        |data_type: &str| data_type.parse::<DataType>().map_or(data_type.into(), |data_type| describe_type(&data_type));
    let again = "and start again, in another folder or with --overwrite";
    Some(
        match earlier
            .events
            .iter()
            .chain(&earlier.output)
            .find(|(other, before)| *other == name && *before != data_type)
        {
            Some((_, before)) => format!(
                "`{name}` is {} in its results so far, and would now be {}\nhint: add `types = {{ {name:?} = {:?} }}` under [events], {again}",
                show(before),
                show(&data_type),
                show(&data_type)
            ),
            None => format!(
                "its results so far and the new ones would differ by the column `{name}`\nhint: list `columns` under [output], {again}"
            ),
        },
    )
}
