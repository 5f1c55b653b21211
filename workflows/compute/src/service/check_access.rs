//! Tries what the checks of each stored policy need, for `doctor`. No webhook is posted, and no script is run.

use rollset_spec::{Check, CheckKind, ScaleSetId, one_line, printable};

use super::Rollset;
use crate::checks::{About, Question};
use crate::ports::Instance;
use crate::run::Error;

/// What `doctor` has found of one check of one set's policy.
#[derive(Clone, Debug)]
pub struct CheckAccess {
    /// The set or group.
    pub target: ScaleSetId,
    /// The check, without its secrets.
    pub check: Check,
    /// Whether the instances are a Uniform set's, which have actions of their own. Not known if none serves.
    pub is_uniform: Option<bool>,
    /// What was tried and found, or what is wrong.
    pub outcome: Result<String, String>,
}

impl Rollset {
    /// Tries every check of every set's policy.
    pub async fn try_checks(&self) -> Result<Vec<CheckAccess>, Error> {
        let mut found = Vec::new();
        for state in self.set_states().await?.into_iter().flatten() {
            let checks = state.set.policy().checks.clone();
            let Some(id) = state.id.filter(|_| !checks.is_empty()) else { continue };
            let listing =
                self.listing(&id).await.map_err(|error| format!("listing the instances failed: {error}"));
            let witness = listing.map(|it| it.instances.into_iter().find(Instance::is_serving));
            let is_uniform = witness.iter().flatten().next().map(|it| it.guest.is_uniform());
            let tried = checks.iter().map(async |check| {
                let clean = |text: String| printable(&one_line(&text));
                let outcome = self.try_check(&id, check, witness.as_ref()).await.map(clean).map_err(clean);
                CheckAccess { target: id.clone(), check: check.without_secrets(), is_uniform, outcome }
            });
            found.extend(futures::future::join_all(tried.collect::<Vec<_>>()).await);
        }
        Ok(found)
    }

    async fn try_check(
        &self,
        id: &ScaleSetId,
        check: &Check,
        witness: Result<&Option<Instance>, &String>,
    ) -> Result<String, String> {
        let workflow = self.deployments.engine.workflow();
        self.allowed().check(id, check, self.keyring()).map_err(|error| error.to_string())?;
        workflow.try_secrets(check).await.map_err(|error| error.to_string())?;
        let about = match &check.kind {
            CheckKind::Webhook(_) => {
                return Ok("it is allowed, and its secrets open; nothing was posted".to_owned());
            }
            CheckKind::Command(_) => {
                return Ok("it is allowed, and its secrets open; nothing was run".to_owned());
            }
            _ if check.goes_to_instance() || check.has_series_by_instance() => {
                // A set that is scaled to nothing has no fault.
                let Some(instance) = witness?.clone() else {
                    return Ok(
                        "it is allowed, and its secrets open; no instance serves to try it on".to_owned()
                    );
                };
                About::Series(vec![instance])
            }
            _ => About::Run,
        };
        // Any value shows that the values can be read.
        let check = Check { min: None, max: Some(u64::MAX.into()), ..check.clone() };
        let answer =
            workflow.try_reading(id, &Question::outside_run(check, about, self.deployments.now())).await?;
        Ok(format!("it can be asked, and its answer is not judged here: {answer}"))
    }
}
