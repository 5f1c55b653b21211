//! Serves the page from the built-in files of `handler/page`. They hold no data, so they need no sign-in.

use std::ffi::OsStr;

use axum::Router;
use axum::http::{HeaderName, header};
use axum::routing::get;
use include_dir::{Dir, include_dir};

/// The Content-Security-Policy forbids inline code, other origins, and framing, which could trick a click on a
/// control. It allows no Trusted Types policy, so no script can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    // A cached module of an older build must not be loaded beside those of a newer one.
    (header::CACHE_CONTROL, "no-cache"),
];

/// A change to any of these files rebuilds the binary. A new file is picked up with the change that imports it.
static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/handler/page");

/// Serves `/` and `/assets/NAME`. Every type is text, which is all that the Functions host can carry.
pub fn router() -> Router {
    let mut router = Router::new();
    for file in FILES.files() {
        let asset = format!("/assets/{}", file.path().display());
        let (path, media) = match file.path().extension().and_then(OsStr::to_str) {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("css") => (&*asset, "text/css; charset=utf-8"),
            Some("js") => (&*asset, "text/javascript; charset=utf-8"),
            Some("svg") => (&*asset, "image/svg+xml"),
            _ => continue,
        };
        router = router.route(path, get((HEADERS, [(header::CONTENT_TYPE, media)], file.contents())));
    }
    router
}
