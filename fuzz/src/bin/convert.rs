//! A source is refused with a reason, or it gives requests whose YAML reads as their JSON does.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use rollset_fuzz::{check_printable, check_refusal};
use rollset_spec::{Origin, Sources, convert, read};

fuzz_target!(|bytes: &[u8]| match convert(bytes, None) {
    Err(problems) => check_refusal(&problems),
    Ok(requests) => {
        for converted in requests {
            converted.warnings.iter().for_each(|warning| check_printable(warning));
            let read = |text: String| read(text.as_bytes(), Origin::File(&Supplied)).ok();
            assert_eq!(read(converted.to_yaml()), read(converted.request.to_string()));
        }
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    rollset_fuzz::mutate(data, size, max_size, seed)
});

/// Answers for the variables and files that a converted request leaves to its user.
struct Supplied;

impl Sources for Supplied {
    fn env(&self, name: &str) -> Option<String> {
        // Both a strong password and base64.
        let value = if name == "ARM_SUBSCRIPTION_ID" {
            "00000000-0000-0000-0000-000000000001"
        } else {
            "Supplied+By/User1234"
        };
        Some(value.to_owned())
    }

    fn file(&self, _: &str, _: usize) -> Result<Vec<u8>, String> {
        Ok(b"supplied".to_vec())
    }
}
