//! `diagnose`: what was kept of a set's instances when they failed, and how they are now.

use futures::future::join_all;
use rollset_spec::ScaleSetId;
use secrecy::ExposeSecret;

use super::Rollset;
use crate::deployment::{DeploymentState, Scoped};
use crate::ports::{Instance, InstanceId};
use crate::run::{Diagnoses, Diagnosis, Error, items, target_of};

/// How many instances that are down are looked at, where none is named.
const MOST_LIVE: usize = 3;

impl Rollset {
    /// With no `instance`, this is about those of the last run in which any failed, and those that are down now.
    pub async fn diagnose(&self, id: &ScaleSetId, instance: Option<&str>) -> Result<Diagnoses, Error> {
        self.allowed().set(id)?;
        let state = self.deployments.state(id).await?.unwrap_or_default();
        let listing = self.listing(id).await;
        // Only the listing knows an instance's host name.
        let called = listing
            .iter()
            .flat_map(|it| &it.instances)
            .find(|it| instance.is_some_and(|wanted| it.is_called(wanted)));
        let is_named = |own: &InstanceId, name: &str| {
            let is_called = called.is_some_and(|it| it.id == *own);
            instance
                .map(|wanted| is_called || [&own.0, name].iter().any(|it| it.eq_ignore_ascii_case(wanted)))
        };
        let mut items = self.kept_diagnoses(id, &state).await?;
        let last_run = items.last().and_then(|kept| kept.failed_in.clone());
        items.retain(|kept| is_named(&kept.instance, &kept.name).unwrap_or(kept.failed_in == last_run));

        let listing = match (listing, items.last_mut()) {
            // What was kept is worth the most when Azure cannot be asked.
            (Err(error), Some(kept)) => {
                kept.notes.push(format!("how the instances are now could not be read: {error}"));
                return Ok(Diagnoses { target: id.clone(), items });
            }
            (listing, _) => listing?,
        };
        // While a later run is at work, an instance that is down may be so for a new reason.
        let is_later_run =
            state.run.as_ref().is_some_and(|run| Some(&run.request.run_id) != last_run.as_ref());
        let is_news = |it: &Instance| {
            it.is_down()
                && !it.is_stopped()
                && (is_later_run || items.iter().all(|kept| kept.instance != it.id))
        };
        let wanted = listing
            .instances
            .iter()
            .filter(|it| instance.map_or_else(|| is_news(it), |wanted| it.is_called(wanted)));
        let (workflow, scoped) = (self.deployments.engine.workflow(), Scoped::new(id, &state, ()));
        let checks = state.run.as_ref().map_or(&[][..], |run| &run.record.checks);
        let look =
            async |it| workflow.diagnose(&scoped, it, &Diagnosis::of(it, None, checks, listing.at)).await;
        let live = join_all(wanted.take(MOST_LIVE).map(look).collect::<Vec<_>>()).await;
        // What an earlier run kept may long have been mended.
        let place = if is_later_run && instance.is_none() { 0 } else { items.len() };
        items.splice(place..place, live);
        Ok(Diagnoses { target: id.clone(), items })
    }

    async fn kept_diagnoses(
        &self,
        id: &ScaleSetId,
        state: &DeploymentState,
    ) -> Result<Vec<Diagnosis>, Error> {
        let (target, mut found) = (target_of(id), Vec::new());
        for (number, run) in &state.set.diagnoses {
            let Some(body) =
                self.deployments.engine.item(&target, &items::diagnosis_id(run, *number)).await?
            else {
                continue;
            };
            let mut kept: Diagnosis = items::read(&target, body)?;
            match kept.serial_log.take().map(|sealed| self.keyring().open(&sealed.parse()?)) {
                Some(Ok(log)) => kept.serial_log = Some(log.expose_secret().to_owned()),
                Some(Err(error)) => kept.notes.push(format!("its serial log cannot be opened: {error}")),
                None => {}
            }
            found.push(kept);
        }
        Ok(found)
    }
}
