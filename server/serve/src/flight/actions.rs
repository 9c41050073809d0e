//! Flight actions. refmap's own take and give JSON.

use std::time::Duration;

use arrow_flight::{Action, ActionType};
use refmap_schemas::NameError;
use refmap_schemas::wire::{ArrayTarget, ErrorKind};
use refmap_store::ArraySpec;
use serde_json::{json, to_vec};

use crate::auth::Access;
use crate::refresh::refresh_all;
use crate::server::Server;
use crate::{Error, Result, sql};

const MAX_DIMENSIONS: usize = 32;
const MAX_DTYPE_BYTES: usize = 1 << 16;
const MAX_SEAL_SECONDS: f64 = 60.0;

const ACTIONS: [(&str, Access, &str); 11] = [
    ("status", Access::Read, "Describes the store and the server"),
    ("offer", Access::Read, "Lists the files that a replica needs: {names, versions}"),
    ("refresh", Access::Write, "Loads every declared table that has changed"),
    ("drop", Access::Write, "Removes tables or arrays: [NAME, ...]"),
    ("create_array", Access::Write, "Creates an array of zeros: {array, shape, dtype}"),
    ("describe_array", Access::Read, "Gives an array's shape, dtype and state: {array}"),
    ("seal_array", Access::Write, "Makes an array read-only for good: {array}"),
    ("CreatePreparedStatement", Access::Read, "Flight SQL"),
    ("ClosePreparedStatement", Access::Read, "Flight SQL"),
    ("CancelFlightInfo", Access::Read, "Stops a query"),
    ("CancelQuery", Access::Read, "Stops a query, for older Flight SQL drivers"),
];

pub(super) fn list() -> Vec<ActionType> {
    ACTIONS
        .iter()
        .map(|(name, _, description)| ActionType { r#type: (*name).into(), description: (*description).into() })
        .collect()
}

pub(super) fn access(action: &str) -> Access {
    ACTIONS.iter().find(|(name, ..)| *name == action).map_or(Access::Read, |(_, access, _)| *access)
}

pub(super) fn run(server: &Server, Action { r#type: name, body }: Action) -> Result<Option<Vec<u8>>> {
    let target = || serde_json::from_slice::<ArrayTarget>(&body);
    let array = |target: &ArrayTarget| server.store.array_with_id(&target.array, target.id);
    Ok(Some(match name.as_str() {
        "status" => to_vec(&server.status()?)?,
        "offer" => to_vec(&super::files::offer(server, &serde_json::from_slice(&body)?)?)?,
        "refresh" => to_vec(&json!({"loaded": refresh_all(server)?}))?,
        "drop" => to_vec(&server.store.drop(&serde_json::from_slice::<Vec<String>>(&body)?)?)?,
        "create_array" => {
            let target = target()?;
            to_vec(
                &server
                    .store
                    .create_array(&target.array.parse().map_err(Error::invalid)?, &array_spec(target)?)?
                    .status()?,
            )?
        }
        "describe_array" => to_vec(&array(&target()?)?.status()?)?,
        "seal_array" => {
            let target = target()?;
            let array = array(&target)?;
            array.seal(Duration::from_secs_f64(target.timeout.unwrap_or(10.0).clamp(0.0, MAX_SEAL_SECONDS)))?;
            to_vec(&array.status()?)?
        }
        "CreatePreparedStatement" => sql::prepare(server, &body)?,
        "ClosePreparedStatement" => return Ok(None),
        "CancelFlightInfo" => sql::cancel_flight(server, &body)?,
        "CancelQuery" => sql::cancel_query(server, &body)?,
        _ => {
            return Err(Error::new(
                ErrorKind::Unsupported,
                NameError::unknown("action", &name, ACTIONS.map(|(name, ..)| name)),
            ));
        }
    }))
}

fn array_spec(target: ArrayTarget) -> Result<ArraySpec> {
    let malformed = || {
        Error::invalid(
            "an array needs a `shape` of up to 32 lengths, and a `dtype` as NumPy's array interface spells it, such as \"<i4\"",
        )
    };
    let (dtype, shape) = target
        .dtype
        .zip(target.shape)
        .filter(|(dtype, shape)| dtype.len() <= MAX_DTYPE_BYTES && shape.len() <= MAX_DIMENSIONS)
        .ok_or_else(malformed)?;
    let size = || dtype.get(2..)?.split('[').next()?.parse::<u32>().ok().map(u64::from);
    let item_bytes = match dtype.as_bytes() {
        [b'<' | b'|', b'b' | b'i' | b'u' | b'f' | b'c' | b'm' | b'M' | b'S' | b'V', ..] => size(),
        [b'<', b'U', ..] => size().map(|characters| 4 * characters),
        [b'[', ..] => target.item_bytes,
        _ => None,
    };
    Ok(ArraySpec { item_bytes: item_bytes.filter(|&bytes| bytes > 0).ok_or_else(malformed)?, dtype, shape })
}
