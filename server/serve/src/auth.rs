//! Who may read, and who may write.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use refmap_schemas::wire::ErrorKind;
use subtle::ConstantTimeEq;

use crate::{Config, Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct Auth {
    /// None if anyone may read.
    read_token: Option<String>,
    write_token: Option<String>,
}

impl Auth {
    /// Refuses settings that would expose the store by accident.
    pub fn new(config: &Config) -> Result<Self> {
        let security = &config.security;
        if let Some(exposed) =
            [config.flight_address, config.http_address].iter().find(|address| !address.ip().is_loopback())
        {
            if security.no_auth {
                return Err(Error::invalid(format!("--no-auth works only on loopback, and {exposed} is not")));
            }
            if security.tls.is_none() && !security.insecure {
                return Err(Error::invalid(format!(
                    "on {exposed}, tokens and data would cross the network in the clear\n\
                     hint: give --tls-cert and --tls-key, or --insecure if the network is trusted"
                )));
            }
        }
        let read_token = match &security.read_token {
            _ if security.no_auth => None,
            Some(token) => Some(token.clone()),
            None => Some(config.store.ensure_token()?),
        };
        Ok(Self { read_token, write_token: security.write_token.clone() })
    }

    pub fn is_open(&self) -> bool {
        self.read_token.is_none()
    }

    /// `header` is the request's `authorization`.
    pub fn check(&self, header: Option<&[u8]>, access: Access) -> Result<()> {
        let presented = header.and_then(presented_token).unwrap_or_default();
        let is = |token: &Option<String>| token.as_ref().is_some_and(|token| token.as_bytes().ct_eq(&presented).into());
        let (is_reader, is_writer) = (self.is_open() | is(&self.read_token), is(&self.write_token));
        let refuse = |kind, message: &str| Err(Error::new(kind, message));
        match (access, &self.write_token) {
            _ if is_writer => Ok(()),
            _ if !is_reader => refuse(
                ErrorKind::Unauthenticated,
                "the token is missing or wrong\nhint: send `authorization: Bearer TOKEN`, with the server's \
                 REFMAP_TOKEN or else the file `token` in its store",
            ),
            (Access::Read, _) => Ok(()),
            (Access::Write, None) if self.is_open() => Ok(()),
            (Access::Write, None) => {
                refuse(ErrorKind::Forbidden, "this server is read-only\nhint: start it with REFMAP_WRITE_TOKEN set")
            }
            (Access::Write, Some(_)) => {
                refuse(ErrorKind::Forbidden, "this token may only read\nhint: use the server's REFMAP_WRITE_TOKEN")
            }
        }
    }
}

/// A bearer token, or the password of a basic login, whose user name is ignored.
pub(crate) fn presented_token(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, value) = str::from_utf8(header).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().into());
    }
    // Some drivers pad their base64, and some don't.
    let login = STANDARD_NO_PAD
        .decode(value.trim().trim_end_matches('='))
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    login.splitn(2, |&byte| byte == b':').nth(1).map(Into::into)
}
