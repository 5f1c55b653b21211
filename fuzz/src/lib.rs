//! What the fuzz targets share: a mutator that knows JSON, and checks on what the readers say.

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use rollset_spec::{AnyRequest, MAX_REQUEST_BYTES, Origin, Problems, printable, read_all};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

/// A refusal says where, and nothing in it can act on a terminal.
pub fn check_refusal(problems: &Problems) {
    assert!(problems.iter().all(|problem| problem.line > 0 && !problem.field.is_empty()), "{problems:?}");
    assert!(problems.iter().next().is_some(), "a refusal with no reason");
    for problem in problems.iter() {
        check_printable(&problem.to_string());
    }
    problems.without_values().lines().for_each(check_printable);
}

/// A request that is sent on reads back as itself.
pub fn check_message(request: &AnyRequest) {
    let message = request.to_message();
    let message = message.expose_secret().as_bytes();
    // Aliases are written out in a message, which can take it past the limit.
    if message.len() <= MAX_REQUEST_BYTES {
        assert_eq!(read_all(message, Origin::Message), Ok(vec![request.clone()]));
    }
}

/// Nothing in `text` can act on a terminal.
pub fn check_printable(text: &str) {
    assert_eq!(printable(text), text);
}

/// Changes one node of an input that is JSON, half of the time. Changes to its bytes seldom get past the parser.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    if rng.bool()
        && let Ok(mut tree) = serde_json::from_slice::<Value>(&data[..size])
    {
        let donor = pick(&mut tree, &mut rng).clone();
        change(pick(&mut tree, &mut rng), donor, &mut rng);
        let text = tree.to_string();
        if text.len() <= max_size {
            data[..text.len()].copy_from_slice(text.as_bytes());
            return text.len();
        }
    }
    fuzzer_mutate(data, size, max_size)
}

/// Any node, each as likely as the next.
fn pick<'a>(mut node: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let mut index = rng.usize(..count(node));
    while index > 0 {
        index -= 1;
        let holds_it =
            |child: &&mut Value| index.checked_sub(count(child)).map(|rest| index = rest).is_none();
        node = match node {
            Value::Array(items) => items.iter_mut().find(holds_it),
            Value::Object(members) => members.values_mut().find(holds_it),
            _ => None,
        }
        .expect("the index is within the tree");
    }
    node
}

fn count(node: &Value) -> usize {
    1 + match node {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(members) => members.values().map(count).sum(),
        _ => 0,
    }
}

fn change(node: &mut Value, donor: Value, rng: &mut Rng) {
    match (node, rng.u8(..8)) {
        (node, 0) => *node = donor,
        (node, 1) => {
            let edges = json!([null, true, false, 0, -1, u32::MAX, u64::MAX, i64::MIN, 1e300, "", [], {}]);
            *node = rng.choice(edges.as_array().expect("a list")).cloned().unwrap_or_default();
        }
        (Value::String(text), _) => *text = mutated(text),
        (Value::Array(items), 2..5) => items.extend(items.last().cloned()),
        (Value::Array(items), _) => items.push(donor),
        (Value::Object(members), 2..4) => members.retain(|_, _| rng.u8(..4) > 0),
        (Value::Object(members), _) => drop(members.insert(mutated(""), donor)),
        (leaf, _) => *leaf = mutated(&leaf.to_string()).parse().unwrap_or(donor),
    }
}

/// `text` after one of libFuzzer's own mutations, which may bring in a word of the dictionary.
fn mutated(text: &str) -> String {
    let (mut bytes, room) = (text.as_bytes().to_vec(), text.len() + 64);
    bytes.resize(room, 0);
    let size = fuzzer_mutate(&mut bytes, text.len(), room);
    String::from_utf8_lossy(&bytes[..size]).into_owned()
}
