//! Where a call comes from, by the headers that a page on another site cannot choose.

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};

use super::caller::PRINCIPAL;
use crate::server::headers::single_header;
use crate::wire::{Kind, Problem};

/// A request that has come through a front end or from a browser has one of these headers. The Functions
/// host's own calls have none.
const FORWARDING_HEADERS: [&str; 5] =
    ["origin", "x-forwarded-for", "x-forwarded-host", "x-arr-log-id", PRINCIPAL];

/// Whether a program on this machine made the call, with nothing in between.
pub fn is_direct(headers: &HeaderMap) -> bool {
    names_loopback(headers) && !FORWARDING_HEADERS.iter().any(|name| headers.contains_key(*name))
}

/// Whether `Host` is a loopback name. The port is ignored, since a tunnel or the Functions host has its own.
pub fn names_loopback(headers: &HeaderMap) -> bool {
    let host = single_header(headers, header::HOST.as_str()).and_then(|host| host.parse::<Authority>().ok());
    host.is_some_and(|host| {
        ["127.0.0.1", "localhost", "[::1]"].iter().any(|name| host.host().eq_ignore_ascii_case(name))
    })
}

/// A call that names its origin must name the host that it calls.
pub fn check_own(headers: &HeaderMap) -> Result<(), Problem> {
    let origin = single_header(headers, header::ORIGIN.as_str()).and_then(|origin| origin.split_once("://"));
    let is_own = origin
        .zip(single_header(headers, header::HOST.as_str()))
        .is_some_and(|((_, from), to)| from.eq_ignore_ascii_case(to));
    if is_own || !headers.contains_key(header::ORIGIN) { Ok(()) } else { Err(other_site()) }
}

/// Refuses a link or an image on another site, which sends no `Origin` but could still use up Azure's read
/// quota with its visitor's cookie.
pub fn check_site(headers: &HeaderMap) -> Result<(), Problem> {
    match single_header(headers, "sec-fetch-site") {
        Some("cross-site" | "same-site") => Err(other_site()),
        _ => Ok(()),
    }
}

fn other_site() -> Problem {
    Problem::new(Kind::WrongOrigin, "only rollset's own page may call it from a browser")
}
