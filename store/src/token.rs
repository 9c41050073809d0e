//! What a server keeps in its store.

use std::io::{ErrorKind, Write};

use fs_err::os::unix::fs::OpenOptionsExt;

use crate::store::{Lock, SCRATCH};
use crate::{Error, Result, Store};

const TOKEN_FILE: &str = "token";

/// The right to serve a store.
pub struct ServerLock {
    _lock: Lock,
}

impl Store {
    pub fn lock_for_server(&self) -> Result<ServerLock> {
        self.try_lock_file("server")?
            .map(|lock| ServerLock { _lock: lock })
            .ok_or_else(|| Error::AlreadyServed(self.path().into()))
    }

    /// The token that a server generated, if one has.
    pub fn token(&self) -> Result<Option<String>> {
        match fs_err::read_to_string(self.path().join(TOKEN_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read?.trim().to_owned()).filter(|token| !token.is_empty())),
        }
    }

    /// The store's token, which is generated into a private file the first time.
    pub fn ensure_token(&self) -> Result<String> {
        let _lock = self.lock()?;
        if let Some(token) = self.token()? {
            return Ok(token);
        }
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes).map_err(std::io::Error::from)?;
        let token: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let next = self.path().join(SCRATCH).join(TOKEN_FILE);
        let mut file = fs_err::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&next)?;
        writeln!(file, "{token}")?;
        fs_err::rename(next, self.path().join(TOKEN_FILE))?;
        Ok(token)
    }
}
