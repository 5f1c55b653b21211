//! The last change that a run tried on a target, which is what a rollback undoes.

use rollset_spec::{Image, Rollout};
use serde::{Deserialize, Serialize};

use super::known_good::KnownModel;
use crate::run::{Job, RunId};

/// The last change that a run tried. A rollback leaves this as it is, so that a second rollback changes nothing, where
/// it would otherwise go further back. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LastChange {
    pub by: RunId,
    /// `None` in format 1, which did not record what worked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<KnownModel>,
    /// Only in format 1: what the set had before the change, whether or not that ever worked.
    #[serde(default, rename = "to", skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Restore>,
    /// Whether the run applied a spec, and did not only roll an image.
    #[serde(default)]
    pub is_whole: bool,
    /// Whether it did so where only the image of the earlier model is known.
    #[serde(default)]
    pub is_partial: bool,
    #[serde(default)]
    pub write: ModelWriter,
    pub rollout: Rollout,
}

/// Who put a change in the set's model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ModelWriter {
    #[default]
    Rollset,
    /// Another tool, or the publisher of a new `latest`.
    Others,
    /// rollset did, and has taken it out again.
    Reverted,
    /// The same, and a run has succeeded since, so that no instance has it either.
    Undone,
}

/// The destination of a rollback. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Restore {
    /// The model that is stored under this id, with its secrets.
    Model(RunId),
    /// The same, for a model whose image says `latest`, with the version that this meant.
    ModelAt { model: RunId, image: Image, version: String },
    /// An image alone, with the version that `latest` is to mean.
    Image { image: Image, version: Option<String> },
}

impl LastChange {
    /// Whether the run of this id and job is the one that made the change, or has taken up its watch.
    pub fn belongs_to(&self, run: &RunId, job: &Job) -> bool {
        self.by == *run || matches!(job, Job::Verify { of, .. } if *of == self.by)
    }
}
