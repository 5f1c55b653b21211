//! The commands that make a request of their flags, and run it.

use rollset_spec::{Action, AnyRequest, Control, Origin, Problem, Request, RollbackTo, ScaleSetId, TargetId};
use serde_json::{Value, json};

use super::campaign;
use super::run::Runner;
use crate::backend::ScopeRequest;
use crate::cli::args::{ConsentOptions, ControlOptions, Labels, RollTargets, SetAction};
use crate::cli::input;
use crate::error::{Error, Exit, Result};

pub async fn roll(runner: &Runner, targets: RollTargets, labels: &Labels, mut keys: Value) -> Result<Exit> {
    let version = keys["image"]
        .as_str()
        .filter(|image| matches!(image.parse(), Ok(RollbackTo::Version(_))))
        .map(str::to_owned);
    let Some(scope) = targets.scope else {
        let id = runner.backend.resolve(targets.place.lookup(&targets.id.unwrap_or_default())).await?;
        if let Some(version) = version {
            let image = runner.backend.own_image(&id).await?.filter(|image| image.family().is_some());
            let why =
                || format!("--image: {} has no image with versions; give the whole image", id.short_name());
            keys["image"] = json!(image.ok_or_else(|| Error::Usage(why()))?.at(&version).to_string());
        }
        keep_wave(runner, &id, &mut keys).await?;
        return runner.run(vec![AnyRequest::Set(request(&id, labels, keys)?)]).await;
    };
    if version.is_some() {
        return Err(Error::usage(
            "--image: a bare version is of one set's image; with --scope, give the image's id",
        ));
    }
    let each = request(&ScopeRequest::any_set()?, labels, keys)?;
    let scope = scope.parse().map_err(|error| Error::Usage(format!("--scope: {error}")))?;
    campaign::roll(runner, &ScopeRequest::new(each, scope, targets.tag, targets.change_image)?).await
}

/// Adds the consent that the flags give to each request of a file.
pub fn with_consent(mut requests: Vec<AnyRequest>, consent: &ConsentOptions) -> Result<Vec<AnyRequest>> {
    for request in &mut requests {
        let (rollout, waivers) = match request {
            AnyRequest::Set(Request { action: Action::Apply(apply), .. }) => {
                (&mut apply.rollout, &mut apply.waivers)
            }
            AnyRequest::Set(Request { action: Action::Roll { rollout, waivers, .. }, .. }) => {
                (&mut **rollout, waivers)
            }
            AnyRequest::Campaign(request) if request.spec.follow_image && consent.emergency.is_some() => {
                let why = "would hold for every later version too, since the campaign has `follow_image`";
                return Err(Error::Usage(format!(
                    "--emergency: {why}; give the emergency a file of its own"
                )));
            }
            AnyRequest::Campaign(request) => (&mut *request.spec.rollout, &mut request.spec.waivers),
            _ => continue,
        };
        if consent.allow_data_loss {
            rollout.allow_data_loss();
        }
        waivers.allow_managed |= consent.allow_managed;
        waivers.emergency = consent.emergency.clone().or(waivers.emergency.take());
    }
    Ok(requests)
}

pub async fn delete(runner: &Runner, action: &SetAction) -> Result<Exit> {
    let id = runner.backend.resolve(action.set.lookup()).await?;
    let request = request(&id, &action.labels, json!({ "action": "delete", "confirm": id.name() }))?;
    if !action.options.yes && !action.options.dry_run {
        if !input::is_interactive() {
            return Err(Error::usage("deleting needs consent: pass --yes, or run it on a terminal"));
        }
        let what = if id.is_group() {
            "its VMs, their network resources, and the disks that its spec says to delete"
        } else {
            "its instances and their disks"
        };
        input::confirm(&format!("This deletes {id}, with {what}.\nType its name to go on:"), &[id.name()])?;
    }
    runner.run(vec![AnyRequest::Set(request)]).await
}

pub async fn release(runner: &Runner, action: &SetAction) -> Result<Exit> {
    let id = runner.backend.resolve(action.set.lookup()).await?;
    runner.run(vec![AnyRequest::Set(request(&id, &action.labels, json!({ "action": "release" }))?)]).await
}

/// `keys` holds what the control takes besides the flags that all have.
pub async fn control(
    runner: &Runner,
    control: Control,
    flags: &ControlOptions,
    mut keys: Value,
) -> Result<Exit> {
    let target = runner.backend.resolve_target(flags.action.set.lookup()).await?;
    keys["action"] = json!(control);
    keys["run_id"] = json!(flags.run_id);
    match parse_flags(&target, &flags.action.labels, keys)? {
        AnyRequest::CampaignControl(request) => campaign::control(runner, &request).await,
        request => runner.run(vec![request]).await,
    }
}

pub(super) fn request(id: &ScaleSetId, labels: &Labels, keys: Value) -> Result<Request> {
    match parse_flags(&id.into(), labels, keys)? {
        AnyRequest::Set(request) => Ok(request),
        _ => Err(Error::Usage(format!("{id} is not a scale set"))),
    }
}

/// Flags go through the same reader as a file, so that they are held to the same rules.
fn parse_flags(target: &TargetId, labels: &Labels, mut keys: Value) -> Result<AnyRequest> {
    keys["target"] = json!(target);
    keys["request_id"] = json!(labels.request_id);
    if let Some(key) = blank_key(&keys) {
        return Err(Error::Usage(format!(
            "{}: is blank; give it a value, or leave the flag out",
            flag_of(&key)
        )));
    }
    keys["note"] = json!(labels.note);
    let about_flag = |problem: &Problem| format!("{}: {}", flag_of(&problem.field), problem.message);
    let requests = rollset_spec::read_all(keys.to_string().as_bytes(), Origin::Message)
        .map_err(|problems| Error::Usage(problems.iter().map(about_flag).collect::<Vec<_>>().join("\n")))?;
    requests.into_iter().next().ok_or_else(|| Error::usage("the flags make no request"))
}

/// The first key with blank text. That is usually an unset variable, and must not pass for the flag's default.
fn blank_key(keys: &Value) -> Option<String> {
    keys.as_object()?.iter().find_map(|(key, value)| match value {
        Value::String(text) => text.trim().is_empty().then(|| key.clone()),
        _ => blank_key(value).map(|inner| format!("{key}.{inner}")),
    })
}

fn flag_of(key: &str) -> String {
    let key = key.trim_start_matches("rollout.").trim_start_matches("follow_image.");
    let flag = key.split('[').next().unwrap_or(key).replace(['_', '.'], "-");
    format!("--{}", if flag == "stages" { "stage" } else { &flag })
}

/// `follow_image` is stored as a whole, so whichever of `--wave` and `--wave-soak` is not given is taken from the set.
pub(super) async fn keep_wave(runner: &Runner, id: &ScaleSetId, keys: &mut Value) -> Result<()> {
    let Some(given) = keys["follow_image"].as_object_mut() else { return Ok(()) };
    let stored = runner.backend.status(id, None).await?.and_then(|status| status.policy?.follow_image);
    for (key, value) in stored.unwrap_or_default() {
        if let Some(unset) = given.get_mut(&key).filter(|it| it.is_null()) {
            *unset = value;
        }
    }
    Ok(())
}
