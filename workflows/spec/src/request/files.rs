//! Requests from several files, with overlays.

use std::collections::HashMap;

use super::{Action, AnyRequest, MAX_REQUEST_BYTES, NO_REQUEST, STEERS_CAMPAIGN};
use crate::document::{self, Node, Shape};
use crate::problem::{Place, Position, Problems};
use crate::read::{Origin, Reader, Sources};

/// The most that all the files may hold, with each overlay counted once for every request.
pub const MAX_INPUT_BYTES: usize = 16 * MAX_REQUEST_BYTES;

/// One file of an input.
#[derive(Clone, Copy, Debug)]
pub struct InputFile<'a> {
    /// What a problem calls the file.
    pub name: &'a str,
    /// The file's content.
    pub bytes: &'a [u8],
}

/// Reads the requests of `files`, each with every overlay merged over it in turn.
///
/// For [`Sources::file`], the files are numbered from 0, and the overlays follow them.
pub fn read_files(
    files: &[InputFile<'_>],
    overlays: &[InputFile<'_>],
    sources: &dyn Sources,
) -> Result<Vec<AnyRequest>, Problems> {
    let names: Vec<_> = files.iter().chain(overlays).map(|file| file.name).collect();
    let mut reader = Reader::new(Some(Origin::File(sources)));
    let requests =
        merged(files, overlays, &mut reader.problems).map(|nodes| reader.requests_of_files(&nodes, &names));
    requests.filter(|_| reader.problems.count() == 0).ok_or_else(|| reader.problems.in_files(&names))
}

/// Each request's document. `None` if some file cannot be parsed, since the requests would then be incomplete.
fn merged(files: &[InputFile<'_>], overlays: &[InputFile<'_>], problems: &mut Problems) -> Option<Vec<Node>> {
    let (mut requests, mut layers, mut size) = (Vec::new(), Vec::new(), 0_usize);
    for (number, InputFile { bytes, .. }) in files.iter().chain(overlays).enumerate() {
        let is_overlay = number >= files.len();
        let start = Place::document(Position { file: number, ..Position::START });
        size = size.saturating_add(bytes.len().saturating_mul(if is_overlay { requests.len() } else { 1 }));
        if size > MAX_INPUT_BYTES {
            let limit = MAX_INPUT_BYTES >> 20;
            let rule = format!(
                "takes the input past {limit} MiB, with an overlay counted for each request; give fewer files"
            );
            problems.add(&start, rule);
            return None;
        }
        let text = document::text_of(bytes, MAX_REQUEST_BYTES);
        match text.and_then(|text| document::parse_file(&text, number)).as_deref() {
            Err(others) => problems.add_of_file(number, others.clone()),
            Ok([layer @ Node { shape: Shape::Map(_), .. }]) if is_overlay => layers.push(layer.clone()),
            Ok(_) if is_overlay => {
                problems.add(&start, "is an overlay, and so must be one mapping, with keys of a request");
            }
            Ok(documents) if documents.iter().all(|it| it.items().is_empty()) => {
                problems.add(&start, NO_REQUEST);
            }
            Ok(documents) => requests.extend(documents.iter().flat_map(Node::items).cloned()),
        }
    }
    // What is not a mapping would be replaced by the overlay, where the reader should refuse it.
    let overlaid = |request: Node| match request.shape {
        Shape::Map(_) => layers.iter().fold(request, |request, layer| request.under(layer)),
        _ => request,
    };
    (problems.count() == 0).then(|| requests.into_iter().map(overlaid).collect())
}

impl Reader<'_> {
    fn requests_of_files(&mut self, nodes: &[Node], names: &[&str]) -> Vec<AnyRequest> {
        let (mut requests, mut defined) = (Vec::new(), HashMap::new());
        for node in nodes {
            let (position, place) = (node.position, Place::document(node.position));
            let Some(request) = self.request(node, place.clone()) else { continue };
            let key = match &request {
                AnyRequest::Set(request) => {
                    matches!(request.action, Action::Apply(_)).then(|| request.target.key())
                }
                AnyRequest::Campaign(campaign) => Some(campaign.id.key()),
                AnyRequest::CampaignControl(_) => {
                    self.problems.add(&place, STEERS_CAMPAIGN);
                    None
                }
            };
            // Whichever file came last would silently undo the other. Within one file, the order is the author's own.
            let first = key.map(|key| *defined.entry(key).or_insert(position));
            if let Some(Position { file, line, .. }) = first.filter(|first| first.file != position.file) {
                let rule =
                    |other: &str| format!("defines what {other} does; keep one, or make this an `--overlay`");
                self.problems.add_quoting(
                    &place,
                    &rule(&format!("{}:{line}", names[file])),
                    &rule("another file"),
                );
            }
            requests.push(request);
        }
        requests
    }
}
