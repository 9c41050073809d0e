//! Doing work again when a type guessed from a sample was too narrow.

use std::sync::Arc;

use refmap_ingest::{Error as IngestError, Source};

use crate::{Error, Progress, Result};

/// Runs `attempt`. If it fails in a way that the whole input's types might cure, runs it once more with those.
pub(crate) fn with_widening<T>(
    source: Source,
    threads: usize,
    progress: &dyn Progress,
    mut attempt: impl FnMut(&Arc<Source>) -> Result<T>,
) -> Result<T> {
    let sampled = Arc::new(source);
    let error = match attempt(&sampled) {
        Err(error) if sampled.is_sampled() => error,
        outcome => return outcome,
    };
    let is_disproved = matches!(error.root(), Error::Ingest(IngestError::GuessTooNarrow { .. }));
    let may_be_cured = match error.root() {
        Error::Name(_) | Error::Store(refmap_store::Error::Name(_)) => sampled.may_gain_columns(),
        Error::Store(error) => {
            matches!(error, refmap_store::Error::ProbeType { .. } | refmap_store::Error::UnusableKey { .. })
        }
        other => is_disproved || matches!(other, Error::Sql(_) | Error::Arrow(_) | Error::Invalid(_)),
    };
    if !may_be_cured {
        return Err(error);
    }
    let surveyed = survey(&sampled, threads, progress)?;
    if !is_disproved && surveyed.schema() == sampled.schema() {
        return Err(error);
    }
    attempt(&Arc::new(surveyed))
}

/// The source with the types that all of its rows give.
pub(crate) fn survey(source: &Source, threads: usize, progress: &dyn Progress) -> Result<Source> {
    progress.begin("checking types", source.bytes());
    source.survey_all(threads, |bytes| progress.advance(bytes, 0))
}
