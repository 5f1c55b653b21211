//! Azure's errors quote what they were sent, and a failed script's error quotes its command line.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

/// Parts of a secret shorter than this are ordinary words, and hiding them would leave no message.
const SHORTEST_PART: usize = 8;

/// A checkpoint may hold a message for each failed instance.
const LONGEST_MESSAGE: usize = 800;

/// Makes text from outside fit to store, log and print.
#[derive(Default)]
pub(crate) struct Scrubber {
    /// Longest first, so that a whole secret is hidden before its parts break it up.
    terms: BTreeSet<(Reverse<usize>, String)>,
}

impl Scrubber {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a SecretString>) -> Self {
        let mut scrubber = Self::default();
        for secret in secrets {
            let text = secret.expose_secret();
            scrubber.learn(text, 1);
            if let Some(plain) =
                BASE64_STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok())
            {
                scrubber.learn(&plain, SHORTEST_PART);
            }
            if let Ok(json) = serde_json::from_str(text) {
                scrubber.learn_strings(&json);
            }
        }
        scrubber
    }

    fn learn(&mut self, whole: &str, shortest: usize) {
        let words = whole.split(|c: char| c.is_whitespace() || "\"'<>=,;".contains(c));
        let parts = whole.lines().map(str::trim).chain(words).filter(|part| part.len() >= SHORTEST_PART);
        for term in parts.chain((whole.len() >= shortest).then_some(whole)) {
            let encoded = BASE64_STANDARD.encode(term);
            self.terms.insert((Reverse(encoded.len()), encoded));
            self.terms.insert((Reverse(term.len()), term.to_owned()));
        }
    }

    fn learn_strings(&mut self, json: &Value) {
        match json {
            Value::String(text) => self.learn(text, SHORTEST_PART / 2),
            Value::Array(items) => items.iter().for_each(|item| self.learn_strings(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.learn_strings(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Hides the secrets, then makes one line of bounded length with no control characters.
    pub fn clean(&self, message: &mut String) {
        for (_, term) in &self.terms {
            if message.contains(term) {
                *message = message.replace(term, "(secret)");
            }
        }
        let words =
            message.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        *message = words.collect::<Vec<_>>().join(" ");
        if let Some((cut, _)) = message.char_indices().nth(LONGEST_MESSAGE) {
            message.replace_range(cut.., "…");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(secret: &str, message: &str) -> String {
        let mut message = message.to_owned();
        Scrubber::new([&secret.into()]).clean(&mut message);
        message
    }

    #[test]
    fn a_secret_is_hidden_plain_and_in_base64() {
        assert_eq!(clean("Pw1!", "bad value 'Pw1!' (UHcxIQ==)"), "bad value '(secret)' ((secret))");
    }

    #[test]
    fn parts_of_custom_data_and_protected_settings_are_hidden() {
        let custom_data = BASE64_STANDARD.encode("#!/bin/sh\njoin --token=abcdef123456\n");
        assert_eq!(clean(&custom_data, "token abcdef123456 was rejected"), "token (secret) was rejected");
        let settings = r#"{"command":"run \"tok-99887766\"","keys":["k3y5"]}"#;
        assert_eq!(clean(settings, "run \"tok-99887766\" failed on k3y5"), "(secret) failed on (secret)");
    }

    #[test]
    fn a_message_becomes_one_bounded_line() {
        assert_eq!(clean("x-y", "a\r\n  b\u{1b}[2Jc"), "a b [2Jc");
        assert_eq!(clean("x-y", &"é".repeat(5000)).chars().count(), LONGEST_MESSAGE + 1);
    }
}
