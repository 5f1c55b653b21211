//! Reading a request's headers.

use axum::http::HeaderMap;

/// A header's value. A header that is given twice is ambiguous, and counts as absent.
pub fn single_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (Some(value), None) => str::from_utf8(value.as_bytes()).ok(),
        _ => None,
    }
}
