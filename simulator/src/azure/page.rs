//! Lists, a page at a time.

use serde_json::{Value, json};

use super::Served;
use super::fault::Fault;
use super::route::Incoming;
use super::world::World;
use crate::http::Response;

/// The key after which a page starts. It names an item rather than counting them, so that an item which
/// vanishes between two pages does not hide another. A leading `!` says that the page before was empty, so
/// that this one must not be.
const SKIP_TOKEN: &str = "$skiptoken";

/// One page of `items`, which must be in the order of their keys.
pub(super) fn page<T>(
    incoming: &Incoming,
    items: impl Iterator<Item = (String, T)>,
    world: &mut World,
    render: impl Fn(T, &mut World) -> Value,
) -> Served {
    page_of(world.settings.page_size, incoming, items, world, render)
}

/// As [`page`], for a list whose pages have a size of their own.
pub(super) fn page_of<T>(
    size: usize,
    incoming: &Incoming,
    items: impl Iterator<Item = (String, T)>,
    world: &mut World,
    render: impl Fn(T, &mut World) -> Value,
) -> Served {
    let start = incoming.query(SKIP_TOKEN).unwrap_or_default();
    let after = start.trim_start_matches('!');
    let mut rest = items.filter(|(key, _)| key.as_str() > after).peekable();
    let empty = world.settings.empty_pages && !start.starts_with('!') && world.random.one_in(3);
    let size = if empty { 0 } else { size.max(1) };
    let mut token = format!("!{after}");
    let mut value = Vec::new();
    for (place, (key, item)) in rest.by_ref().take(size).enumerate() {
        if incoming.fault != Some(Fault::OmitItem { place }) {
            value.push(render(item, world));
        }
        token = key;
    }
    let instances = value.len();
    let mut body = json!({});
    body["value"] = value.into();
    if rest.peek().is_some() {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(incoming.url.query_pairs().filter(|(name, _)| name != SKIP_TOKEN))
            .append_pair(SKIP_TOKEN, &token)
            .finish();
        body["nextLink"] = format!("{}{}?{query}", incoming.origin(), incoming.url.path()).into();
    }
    Served { instances, ..Response::of(200, &body).into() }
}
