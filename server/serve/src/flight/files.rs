//! The store's own files, for replicas. Their bytes travel as message bodies, with no Arrow framing.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use futures::{StreamExt, stream};
use refmap_client::flight::codec::{MESSAGE_BYTES, Outgoing};
use refmap_schemas::offer::{FileTarget, Offer, Wish};
use refmap_schemas::wire::ErrorKind;

use crate::server::Server;
use crate::streams::Messages;
use crate::{Error, Result};

/// The offered versions are kept as those of a ticket are.
pub(super) fn offer(server: &Server, wish: &Wish) -> Result<Offer> {
    let (offer, snapshot) = server.store.offer(wish)?;
    for (name, entry) in offer.tables.iter().filter(|(_, entry)| server.pinned.get(entry.version).is_none()) {
        server.pinned.insert(entry.version, snapshot.table(name.as_str())?);
    }
    Ok(offer)
}

pub(super) async fn read(server: &Arc<Server>, target: FileTarget) -> Result<Messages> {
    let (start, server) = (target.start, server.clone());
    let file = Arc::new(server.blocking(move |server| Ok(server.store.offered_file(&target)?.into_parts().0)).await?);
    let failed = |error| Error::new(ErrorKind::Internal, error);
    let end = file.metadata().map_err(failed)?.len();
    let read = move |start: u64| {
        let file = file.clone();
        server.blocking(move |_| {
            let mut bytes = vec![0; (end - start).min(MESSAGE_BYTES as u64) as usize];
            file.read_exact_at(&mut bytes, start).map_err(failed)?;
            Ok(Outgoing { body: vec![bytes.into()], ..Outgoing::default() })
        })
    };
    Ok(stream::iter((start..end).step_by(MESSAGE_BYTES)).map(read).buffered(2).boxed())
}
