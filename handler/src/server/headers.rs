//! Reading a request's headers.

use axum::http::HeaderMap;

/// A header's value. A header that is given twice is ambiguous, and counts as absent.
pub fn single_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    str::from_utf8(values.next().filter(|_| values.next().is_none())?.as_bytes()).ok()
}
