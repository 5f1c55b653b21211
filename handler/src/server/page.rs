//! The page: the files of `handler/page`, built in. They hold no data, which comes from the API.

use axum::Router;
use axum::http::{HeaderName, header};
use axum::routing::{MethodRouter, get};

/// Nothing inline and nothing from elsewhere; no framing, which could trick a click on a control; and, with
/// no Trusted Types policy allowed, no way for a script to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    // The modules of two builds must never meet in one page.
    (header::CACHE_CONTROL, "no-cache"),
];

/// Lists files with their media types and their text. Text is all that the Functions host can carry.
macro_rules! assets {
    ($($media:literal: $($name:literal),+;)+) => {
        &[$($(($name, $media, include_str!(concat!("../../page/", $name)))),+),+]
    };
}

const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "base.css", "fleet.css", "run.css";
    "text/javascript; charset=utf-8":
        "api.js", "campaign.js", "controls.js", "details.js", "dom.js", "feed.js", "fleet.js", "grid.js",
        "main.js", "parts.js", "run.js", "timeline.js", "triage.js", "words.js";
};

/// Serves `/` and `/assets/NAME`.
pub fn router() -> Router {
    let index =
        Router::new().route("/", file("text/html; charset=utf-8", include_str!("../../page/index.html")));
    ASSETS.iter().fold(index, |router, (name, media, text)| {
        router.route(&format!("/assets/{name}"), file(media, text))
    })
}

fn file(media: &'static str, text: &'static str) -> MethodRouter {
    get(move || async move { (HEADERS, [(header::CONTENT_TYPE, media)], text) })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_file_that_a_browser_could_ask_for_is_built_in() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/handler/page")).unwrap();
        let files: BTreeSet<_> =
            folder.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        let others = ["index.html", "tsconfig.json", "types.d.ts"];
        let known = ASSETS.iter().map(|(name, ..)| *name).chain(others);
        assert_eq!(files, known.map(str::to_owned).collect());
    }
}
