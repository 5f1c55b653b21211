//! Removes secrets from messages. Azure's errors quote what was sent, and a script's error quotes its command line.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rollset_spec::one_line;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

/// A fragment of a secret that is shorter than this may be an ordinary word, and hiding those would leave no message.
pub(crate) const SHORTEST_FRAGMENT: usize = 8;

/// Makes text from outside fit to store, log and print.
#[derive(Default)]
pub(crate) struct Scrubber {
    /// The texts to hide, longest first, so that a whole secret is replaced before its fragments break it up.
    terms: BTreeSet<(Reverse<usize>, String)>,
}

impl Scrubber {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a SecretString>) -> Self {
        let mut scrubber = Self::default();
        for secret in secrets {
            let text = secret.expose_secret();
            scrubber.add_secret(text, 1);
            if let Ok(bytes) = BASE64_STANDARD.decode(text)
                && let Ok(plain) = String::from_utf8(bytes)
            {
                scrubber.add_secret(&plain, SHORTEST_FRAGMENT);
            }
            if let Ok(json) = serde_json::from_str(text) {
                scrubber.add_json_strings(&json);
            }
        }
        scrubber
    }

    fn add_secret(&mut self, whole: &str, shortest: usize) {
        let words = whole.split(|c: char| c.is_whitespace() || "\"'<>=,;".contains(c));
        let mut terms: Vec<_> = whole.lines().map(str::trim).chain(words).collect();
        terms.retain(|fragment| fragment.len() >= SHORTEST_FRAGMENT);
        if whole.trim().len() >= shortest {
            terms.push(whole);
        }
        for term in terms {
            let encoded = BASE64_STANDARD.encode(term);
            self.terms.insert((Reverse(encoded.len()), encoded));
            self.terms.insert((Reverse(term.len()), term.to_owned()));
        }
    }

    fn add_json_strings(&mut self, json: &Value) {
        match json {
            Value::String(text) => self.add_secret(text, SHORTEST_FRAGMENT / 2),
            Value::Array(items) => items.iter().for_each(|item| self.add_json_strings(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add_json_strings(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    pub fn hide(&self, text: &mut String) {
        for (_, term) in &self.terms {
            if text.contains(term) {
                *text = text.replace(term, "(secret)");
            }
        }
    }

    /// Hides the secrets, then makes one line of bounded length with no control characters.
    pub fn clean(&self, message: &mut String) {
        self.hide(message);
        *message = one_line(message);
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
        assert_eq!(clean("x-y", &"é".repeat(5000)).chars().count(), 801);
    }
}
