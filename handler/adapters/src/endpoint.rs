//! Where a token may be sent.

use std::str::FromStr;

use derive_more::Display;
use url::{Host, Url};

use crate::SetupError;

/// The base URL of a service: `https`, or `http` on loopback, where a token cannot be overheard.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct Endpoint(Url);

impl Endpoint {
    /// The URL. Its path ends in a slash, so joining a relative path keeps all of it.
    pub fn url(&self) -> &Url {
        &self.0
    }

    /// Whether it is on this machine.
    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.0)
    }

    /// Whether `url` has the same scheme, host and port, and so may be sent the same token.
    pub fn same_origin(&self, url: &Url) -> bool {
        // A `blob:` URL borrows the origin of the URL inside it.
        url.scheme() == self.0.scheme() && url.origin() == self.0.origin()
    }
}

impl FromStr for Endpoint {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let refuse = |problem| Err(SetupError::Endpoint(problem));
        let Ok(mut url) = Url::parse(text) else {
            return refuse("is not a URL; write it as https://HOST");
        };
        match url.scheme() {
            "https" => {}
            "http" if is_loopback(&url) => {}
            "http" => return refuse("may use http on loopback only (127.0.0.1, ::1, localhost); use https"),
            _ => return refuse("has an unknown scheme; write it as https://HOST"),
        }
        if !url.username().is_empty() || url.password().is_some() {
            return refuse("holds a user name or password; remove it, since rollset signs in with a token");
        }
        if url.query().is_some() || url.fragment().is_some() {
            return refuse("has a query or fragment; remove everything from the ? or # on");
        }
        if !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        Ok(Self(url))
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleartext_is_for_loopback_only() {
        for text in ["http://127.0.0.1:80", "http://127.8.9.1", "http://[::1]:9", "http://LOCALHOST:9"] {
            assert!(text.parse::<Endpoint>().unwrap().is_loopback(), "{text}");
        }
        for text in ["http://a.test", "http://localhost.a.test", "http://127.0.0.1.a.test", "http://0.0.0.0"]
        {
            assert!(text.parse::<Endpoint>().unwrap_err().to_string().contains("use https"), "{text}");
        }
        assert!(!"https://a.test".parse::<Endpoint>().unwrap().is_loopback());
    }

    #[test]
    fn a_refusal_names_the_cure_and_never_the_text() {
        for (text, cure) in [
            ("hunter2", "https://HOST"),
            ("sb://hunter2.test", "https://HOST"),
            ("https://me:hunter2@a.test", "remove it"),
            ("https://a.test/?sig=hunter2", "remove everything"),
            ("https://a.test/#hunter2", "remove everything"),
        ] {
            let error = text.parse::<Endpoint>().unwrap_err().to_string();
            assert!(error.contains(cure) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn an_origin_is_scheme_host_and_port() {
        let endpoint: Endpoint = "https://a.test/base".parse().unwrap();
        assert_eq!(endpoint.to_string(), "https://a.test/base/");
        assert!(endpoint.same_origin(&"https://A.test:443/other?x".parse().unwrap()));
        for other in
            ["http://a.test", "https://a.test:8443", "https://a.test@b.test", "blob:https://a.test/x"]
        {
            assert!(!endpoint.same_origin(&other.parse().unwrap()), "{other}");
        }
    }
}
