//! What a request asks for.

use rollset_spec::{
    Automation, Control, Image, Receiver, RollbackOptions, RollbackTo, Rollout, RolloutKeys, Timeouts,
    Waivers,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::request::RunId;

/// The work of one run. Controls other than `rollback` act on an existing run, and so have no job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum Job {
    Apply {
        rollout: RolloutKeys,
        adopt: bool,
        timeouts: Timeouts,
        #[serde(rename = "watch")]
        automation: Automation,
        /// The spec's image and region, from which the version to apply is worked out if the set follows its image.
        #[serde(rename = "origin")]
        followed: Option<RegionalImage>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notify: Vec<Receiver>,
        #[serde(flatten)]
        waivers: Waivers,
    },
    Roll {
        image: Option<Image>,
        rollout: RolloutKeys,
        #[serde(rename = "watch")]
        automation: Automation,
        /// The roll is for a campaign from a file, which leaves alone a set that has a higher version or another image.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        only_forward: bool,
        #[serde(flatten)]
        waivers: Waivers,
    },
    /// A campaign's roll of a follower: under the set's own rules, and never to a lower version.
    Follow {
        image: Image,
    },
    /// A campaign has seen an instance down that its run `of` changed. This takes up that run's watch, and touches
    /// no instance.
    Verify {
        of: RunId,
        image: Option<Image>,
    },
    Repair {
        what: Repair,
    },
    /// It is carried out as it is accepted, and so is never queued.
    Configure,
    Delete,
    Release,
    Rollback {
        /// The run whose change the sender meant, if that run was still writing it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        of: Option<RunId>,
        #[serde(flatten)]
        options: RollbackOptions,
    },
}

/// An image as one region has it. Regions can differ in their versions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RegionalImage {
    pub image: Image,
    pub location: String,
}

/// How drift is to be repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Repair {
    /// Write the last applied model again.
    Model,
    /// Bring the model and the instances back to the wanted image.
    Image,
}

impl Job {
    /// A roll that stores no settings.
    pub fn roll(image: Option<Image>, rollout: RolloutKeys, waivers: Waivers) -> Self {
        Self::Roll { image, rollout, automation: Automation::default(), only_forward: false, waivers }
    }

    pub fn receivers(&self) -> &[Receiver] {
        if let Self::Apply { notify, .. } = self { notify } else { &[] }
    }

    pub fn forget_receivers(&mut self) {
        if let Self::Apply { notify, .. } = self {
            notify.clear();
        }
    }

    pub fn kind(&self) -> ActionKind {
        match self {
            Self::Apply { .. } | Self::Repair { what: Repair::Model } => ActionKind::Apply,
            Self::Roll { .. } | Self::Follow { .. } | Self::Verify { .. } | Self::Repair { .. } => {
                ActionKind::Roll
            }
            Self::Configure => ActionKind::Configure,
            Self::Rollback { .. } => ActionKind::Rollback,
            Self::Delete => ActionKind::Delete,
            Self::Release => ActionKind::Release,
        }
    }

    pub fn named_destination(&self) -> Option<&RollbackTo> {
        if let Self::Rollback { options, .. } = self { options.to.as_ref() } else { None }
    }

    pub fn emergency(&self) -> Option<&str> {
        let (Self::Apply { waivers, .. } | Self::Roll { waivers, .. }) = self else { return None };
        waivers.emergency.as_deref()
    }

    /// Whether the job may change a set that another service manages. One that follows from a policy or from an
    /// earlier run has the consent that was given for that.
    pub fn allows_managed(&self) -> bool {
        let (Self::Apply { waivers, .. } | Self::Roll { waivers, .. }) = self else { return true };
        waivers.allow_managed
    }

    /// The `rollout` keys that the job itself gives.
    pub fn rules(&self) -> Option<&RolloutKeys> {
        if let Self::Apply { rollout, .. } | Self::Roll { rollout, .. } = self { Some(rollout) } else { None }
    }

    pub fn rules_mut(&mut self) -> Option<&mut Rollout> {
        let (Self::Apply { rollout, .. } | Self::Roll { rollout, .. }) = self else { return None };
        Some(rollout.values_mut())
    }

    pub fn timeouts(&self) -> Timeouts {
        if let Self::Apply { timeouts, .. } = self { *timeouts } else { Timeouts::default() }
    }

    /// The `drift` and `follow_image` settings that the job gives. An `apply` always gives them, since a spec is
    /// complete, and a `roll` only if it names them.
    pub fn automation(&self) -> Option<Automation> {
        match self {
            Self::Apply { automation, .. } => Some(*automation),
            Self::Roll { automation, .. } if *automation != Automation::default() => Some(*automation),
            _ => None,
        }
    }
}

/// The action that a request names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[schema(as = Action)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    /// Make the set match a spec.
    Apply,
    /// Bring the instances of any set to an image.
    Roll,
    /// Store the set's policy.
    Configure,
    /// Delete the set.
    Delete,
    /// Give up ownership of the set.
    Release,
    /// Start nothing new.
    Pause,
    /// Go on from a pause or a halt.
    Resume,
    /// Go on past the canary.
    Approve,
    /// Stop the run for good.
    Cancel,
    /// Go back to the newest known-good model.
    Rollback,
}

impl From<Control> for ActionKind {
    fn from(control: Control) -> Self {
        match control {
            Control::Pause => Self::Pause,
            Control::Resume => Self::Resume,
            Control::Approve => Self::Approve,
            Control::Cancel => Self::Cancel,
            Control::Rollback => Self::Rollback,
        }
    }
}
