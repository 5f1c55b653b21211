//! A file and its overlays, which NUL bytes divide, are refused with a reason or give requests that can be sent on. The
//! same bytes are also read as a policy, as checks, and as text with images to shorten.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use rollset_fuzz::{check_message, check_refusal};
use rollset_spec::{
    InputFile, Origin, ScaleSetId, Sources, read_checks, read_files, read_policy, shorten_images,
};

/// Answers every reference with something that serves as a password and as a URL.
struct Anything;

impl Sources for Anything {
    fn env(&self, _: &str) -> Option<String> {
        Some("https://example.com/Aa1".to_owned())
    }

    fn file(&self, path: &str, _: usize) -> Result<Vec<u8>, String> {
        self.env(path).map(String::into_bytes).ok_or_else(String::new)
    }
}

fuzz_target!(|bytes: &[u8]| {
    let files: Vec<_> =
        bytes.split(|byte| *byte == 0).map(|bytes| InputFile { name: "a.yaml", bytes }).collect();
    match read_files(&files[..1], &files[1..], &Anything) {
        Ok(requests) => requests.iter().for_each(check_message),
        Err(problems) => check_refusal(&problems),
    }

    let origin = Origin::File(&Anything);
    let set = ScaleSetId::new("00000000-0000-0000-0000-000000000001", "prod", "web").expect("a valid id");
    let refusals = [read_policy(bytes, origin, &set).err(), read_checks(bytes, origin).err()];
    refusals.iter().flatten().for_each(check_refusal);

    let text = String::from_utf8_lossy(bytes);
    assert!(shorten_images(&text).len() <= text.len());
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    rollset_fuzz::mutate(data, size, max_size, seed)
});
