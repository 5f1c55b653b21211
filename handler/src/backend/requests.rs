//! Requests on their way to a backend.

use std::collections::HashMap;

use rollset_compute::{RequestMeta, ScopeRoll, target_of_any};
use rollset_spec::{Action, AnyRequest, Request, ScaleSetId, Scope};

use crate::error::{Error, Result};

/// Gives each request of one message or call its metadata. Request ids are unique per target, so only a
/// further request for the same target needs a suffix on its default id.
pub fn meta_for_each(requests: &[AnyRequest], whole: &RequestMeta) -> Vec<RequestMeta> {
    let mut counts = HashMap::new();
    let meta = |request: &AnyRequest| {
        let count = counts.entry(target_of_any(&request.target_id())).and_modify(|count| *count += 1);
        match *count.or_insert(1_usize) {
            1 => whole.clone(),
            nth => RequestMeta { default_id: format!("{}#{nth}", whole.default_id), ..whole.clone() },
        }
    };
    requests.iter().map(meta).collect()
}

/// One `roll` request, for the sets of a scope that have some tags.
pub struct ScopeRequest {
    pub roll: ScopeRoll,
    /// The request that each set would get. Its target is a placeholder.
    pub each: Request,
}

impl ScopeRequest {
    /// The placeholder target that lets `each` be validated as one set's request.
    pub fn any_set() -> Result<ScaleSetId> {
        ScaleSetId::new(&uuid::Uuid::nil().to_string(), "any", "any").map_err(Error::other)
    }

    pub fn new(
        each: Request,
        scope: Scope,
        tags: Vec<(String, String)>,
        changes_image: bool,
    ) -> Result<Self> {
        let Action::Roll { image, rollout, waivers, .. } = each.action.clone() else {
            return Err(Error::usage("only a roll can be given to many sets"));
        };
        if !rollout.instances.is_empty() {
            return Err(Error::usage(
                "rollout.instances: names the instances of one set; remove it, or give an ID",
            ));
        }
        Ok(Self {
            roll: ScopeRoll {
                scope,
                tags,
                image,
                changes_image,
                rollout: *rollout,
                waivers,
                note: each.note.clone(),
            },
            each,
        })
    }

    /// A campaign takes its id from the metadata, so the request's own id goes there.
    pub(super) fn meta(&self, meta: &RequestMeta) -> RequestMeta {
        let default_id = self.each.request_id.as_ref().unwrap_or(&meta.default_id).clone();
        RequestMeta { default_id, ..meta.clone() }
    }
}
