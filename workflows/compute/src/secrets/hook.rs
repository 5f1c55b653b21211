//! The secrets among a request's rules: those of its checks and receivers, and URLs, whose path or query is often a key.

use rollset_spec::{CampaignSpec, Check, CheckEndpoint, CheckSecret, Drain, Receiver, Rollout};
use secrecy::ExposeSecret;
use url::Url;

use super::{KeyError, Keyring};

/// Equal values stay equal, so that requests can still be compared.
fn sealer(keyring: &Keyring) -> impl Fn(&str) -> String + Copy {
    |text| keyring.seal_comparably(&text.into()).to_string()
}

pub(crate) fn seal_receivers(receivers: &mut [Receiver], keyring: &Keyring) {
    for receiver in receivers {
        receiver.seal(sealer(keyring));
    }
}

pub(crate) fn seal_campaign(spec: &mut CampaignSpec, keyring: &Keyring) {
    spec.rollouts_mut().for_each(|keys| seal_rules(keys.values_mut(), keyring));
    spec.waves.iter_mut().flat_map(|wave| &mut wave.rules.checks).for_each(|it| it.seal(sealer(keyring)));
    seal_receivers(&mut spec.notify, keyring);
}

pub(crate) fn seal_rules(Rollout { drain, checks, .. }: &mut Rollout, keyring: &Keyring) {
    let seal = sealer(keyring);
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
