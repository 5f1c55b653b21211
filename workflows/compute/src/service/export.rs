//! A live scale set as a request.

use rollset_spec::{Converted, Model, ScaleSetId};

use super::Rollset;
use crate::run::{Error, items, target_of};
use crate::secrets::Pinned;

impl Rollset {
    /// `None` if Azure has no such set. Only the store knows which secrets a set has been given.
    pub async fn export(&self, id: &ScaleSetId) -> Result<Option<Converted>, Error> {
        self.allowed().set(id)?;
        let azure = &self.deployments.config().azure;
        let Some(live) = self.retry().read(|| azure.scale_set(id)).await? else { return Ok(None) };
        let set = match self.deployments.state(id).await {
            Err(error) if error.is_unreadable() => None,
            state => state?.map(|state| state.set),
        };
        let set =
            set.filter(|set| set.outputs.unique_id.as_deref().is_none_or(|id| Some(id) == live.unique_id()));
        let (surge, applied) = set.map_or((None, None), |set| (set.surge, set.applied));
        let live = surge.map(|surge| surge.without_extras(&live)).unwrap_or(live);
        let target = target_of(id);
        if let Some(run) = applied
            && let Some(body) = self.deployments.engine.item(&target, &items::model_id(&run)).await?
        {
            return Ok(Some(rollset_spec::export_applied(
                &live,
                &items::read::<Model<Pinned>>(&target, body)?,
            )));
        }
        Ok(Some(rollset_spec::export(&live)))
    }
}
