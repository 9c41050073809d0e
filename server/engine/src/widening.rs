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
    let is_disproved = matches!(error.root(), Error::Ingest(_));
    if !error.may_be_cured_by_survey(&sampled) {
        return Err(error);
    }
    let surveyed = survey(&sampled, threads, progress)?;
    if !is_disproved && surveyed.schema() == sampled.schema() {
        return Err(error);
    }
    attempt(&Arc::new(surveyed))
}

impl Error {
    /// Whether the types that all the rows give might avoid it, where those of a sample did not.
    pub(crate) fn may_be_cured_by_survey(&self, sampled: &Source) -> bool {
        use refmap_store::Error as Store;
        match self.root() {
            Self::Name(_) | Self::Store(Store::Name(_)) => sampled.may_gain_columns(),
            Self::Store(error) => matches!(error, Store::ProbeType { .. } | Store::UnusableKey { .. }),
            // A declared type may be spelled in a way that the sample did not show.
            Self::Ingest(error) => {
                matches!(
                    error,
                    IngestError::GuessTooNarrow { .. } | IngestError::Ambiguous { .. } | IngestError::Misfit { .. }
                )
            }
            other => matches!(other, Self::Sql(_) | Self::Arrow(_) | Self::Invalid(_)),
        }
    }
}

/// The source with the types that all of its rows give.
pub(crate) fn survey(source: &Source, threads: usize, progress: &dyn Progress) -> Result<Source> {
    progress.begin("checking types", source.bytes());
    source.survey_all(threads, |bytes| progress.advance(bytes, 0))
}
