//! What the Functions host posts is read into messages, and each of those as events, without a panic.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use rollset_spec::CampaignId;

// The binary has no library, and the workflows would be a large build for one function.
#[path = "../../../handler/src/server/functions/envelope.rs"]
mod envelope;
#[path = "../../../workflows/compute/src/service/event_grid.rs"]
mod event_grid;

fuzz_target!(|bytes: &[u8]| {
    // A dead letter comes with no invocation round it.
    check_events(&envelope::unquoted(bytes.to_vec()));
    if let Ok(invocation) = serde_json::from_slice::<envelope::Invocation>(bytes) {
        let messages = invocation.messages();
        assert!(!messages.is_empty(), "an invocation would be settled with nothing read");
        for message in messages {
            check_events(&message.body);
        }
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    rollset_fuzz::mutate(data, size, max_size, seed)
});

/// An image that an event names becomes a key in the store, so it must read back as itself.
fn check_events(body: &[u8]) {
    let Ok(body) = serde_json::from_slice(body) else { return };
    for image in event_grid::images_in_events(&body).unwrap_or_default() {
        assert_eq!(image.to_string().parse::<CampaignId>().as_ref(), Ok(&image));
    }
}
