//! The secrets among a rollout's rules: those of its checks, and URLs, whose path or query is often a key.

use rollset_spec::{Check, CheckEndpoint, CheckSecret, Drain, Rollout};
use secrecy::ExposeSecret;
use url::Url;

use super::{KeyError, Keyring};

/// Equal values stay equal, so that requests can still be compared.
pub(crate) fn seal_rules(Rollout { drain, checks, .. }: &mut Rollout, keyring: &Keyring) {
    let seal = |text: &str| keyring.seal_comparably(&text.into()).to_string();
    for check in checks {
        check.seal(seal);
    }
    if let Some(Drain { url, sealed_url, .. }) = drain.as_mut().filter(|hook| hook.has_more_than_origin()) {
        *sealed_url = Some(seal(url.as_str()));
        url.set_path("");
        url.set_query(None);
        url.set_fragment(None);
    }
}

fn open(sealed: &str, keyring: &Keyring) -> Result<String, KeyError> {
    Ok(keyring.open(&sealed.parse()?)?.expose_secret().to_owned())
}

/// The whole URL of a hook.
pub(crate) fn hook_url(hook: &Drain, keyring: &Keyring) -> Result<Url, KeyError> {
    let Some(sealed) = &hook.sealed_url else { return Ok(hook.url.clone()) };
    open(sealed, keyring)?.parse().map_err(|_| KeyError::Damaged)
}

/// The whole URL of a check, which may hold placeholders.
pub(crate) fn endpoint_url(endpoint: &CheckEndpoint, keyring: &Keyring) -> Result<String, KeyError> {
    endpoint.sealed_url.as_ref().map_or_else(|| Ok(endpoint.url.clone()), |sealed| open(sealed, keyring))
}

/// Why some secret of a check cannot be opened, if one cannot.
pub(crate) fn lock_on(check: &Check, keyring: &Keyring) -> Option<KeyError> {
    let secrets = check.secrets().into_iter();
    let sealed =
        secrets.filter_map(|it| if let CheckSecret::Sealed { sealed } = it { Some(sealed) } else { None });
    sealed
        .chain(check.endpoint().and_then(|it| it.sealed_url.as_ref()))
        .find_map(|it| open(it, keyring).err())
}
