//! From a campaign's file to its sets: which wave takes each, and which version it gets.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use rollset_engine::EngineError;
use rollset_spec::{
    CampaignId, CampaignSpec, Change, Disruption, FollowImage, Image, Live, ScaleSetId, Wave, WaveRules,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::gates::NamedWave;
use super::plan::LeftOut;
use super::select::refusal_of_managed;
use super::state::{Campaign, CampaignMember, CampaignState, Direction, MemberState, version_key};
use super::{CampaignWorkflow, MAX_SETS, too_many_sets};
use crate::deployment::{DeploymentState, compare_versions, highest_version};
use crate::ports::abridge;
use crate::run::{Job, PortError, ReadRetry, RunRequest, RunState, WorkflowKind};
use crate::secrets::short_hash;

const CONCURRENT_READS: usize = 8;

/// A file with `follow_image`. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// With its secrets sealed.
    pub spec: CampaignSpec,
    /// The highest version of each image that a campaign has begun with. Only a higher one starts another.
    pub highest: Vec<Image>,
}

impl Standing {
    pub fn note_started(&mut self, images: &[Image]) {
        for image in images.iter().filter(|image| self.is_new(image)).cloned().collect::<Vec<_>>() {
            self.highest.retain(|lower| lower.family() != image.family());
            self.highest.push(image);
        }
    }

    fn is_new(&self, image: &Image) -> bool {
        !self.highest.iter().any(|highest| highest.family() == image.family() && !is_higher(image, highest))
    }
}

fn is_higher(one: &Image, other: &Image) -> bool {
    one.version().zip(other.version()).is_some_and(|(one, other)| compare_versions(one, other).is_gt())
}

/// Which versions a draft takes.
#[derive(Clone, Debug)]
pub(crate) enum Versions {
    /// The listed ones. For an image that is listed with none, the highest but for these, which were given up.
    Listed(BTreeSet<String>),
    /// Those that are new. With any of them go these, which a halted campaign left unfinished and did not blame.
    New(Box<Standing>, Vec<Image>),
}

impl CampaignState {
    pub(super) fn listed_versions(&self) -> Versions {
        let is_given_up =
            |last: &&Campaign| matches!(last.record.state(), RunState::Cancelled | RunState::RolledBack);
        let of_last = self.campaign.iter().filter(is_given_up).flat_map(Campaign::versions);
        Versions::Listed(self.given_up.iter().cloned().chain(of_last).collect())
    }

    pub(super) fn new_versions(&self) -> Option<(CampaignSpec, Versions)> {
        let standing = self.standing.clone()?;
        let mut unfinished = Vec::new();
        if let Some(last) = self.campaign.as_ref().filter(|last| last.record.state() == RunState::Halted) {
            let failed = last.members.iter().filter(|member| member.state == MemberState::Failed);
            let blamed: Vec<_> = failed.filter_map(|member| last.image_of(member)).collect();
            // A wave's check, or a rollback that has halted, speaks against every image.
            if !blamed.is_empty() && last.direction == Direction::Forward {
                unfinished.extend(last.images.iter().filter(|image| !blamed.contains(image)).cloned());
            }
        }
        Some((standing.spec.clone(), Versions::New(standing.into(), unfinished)))
    }
}

/// A campaign that has not been stored.
pub(crate) struct Draft {
    pub campaign: Campaign,
    /// The sets in its scopes that it does not take.
    pub left_out: Vec<LeftOut>,
    pub notes: Vec<String>,
    /// Why it cannot start as it is written.
    pub refusals: Vec<String>,
    /// Why it cannot start just now.
    pub obstacle: Option<String>,
}

/// A live set, with the first wave that selects it.
struct Found {
    id: ScaleSetId,
    live: Live,
    wave: Option<u32>,
}

impl Found {
    fn runs(&self, image: &Image) -> bool {
        self.live.image().is_some_and(|has| has.family() == image.family())
    }
}

impl CampaignWorkflow {
    /// `spec` has its secrets sealed. The campaign has no images if `versions` gives none.
    pub(super) async fn draft_file(
        &self,
        id: &CampaignId,
        spec: &CampaignSpec,
        request: RunRequest<()>,
        versions: &Versions,
        retry: ReadRetry,
    ) -> Result<Draft, PortError> {
        let job = Job::roll(None, (*spec.rollout).clone(), spec.waivers.clone());
        let mut campaign = Campaign::new(request.with_job(job), None, Vec::new(), self.deployments.now());
        campaign.notify.clone_from(&spec.notify);
        campaign.fingerprint = Some(short_hash(&json!(spec).to_string()));
        campaign.is_automatic = matches!(versions, Versions::New(..));
        let mut draft =
            Draft { campaign, left_out: Vec::new(), notes: Vec::new(), refusals: Vec::new(), obstacle: None };

        let found = self.find_sets(spec, retry, &mut draft.refusals).await?;
        self.choose_images(spec, &found, versions, retry, &mut draft).await?;
        let mut taken = Vec::new();
        for set in found {
            let to = draft.campaign.images.iter().position(|image| set.runs(image));
            match set.wave.zip(to) {
                Some((wave, to)) => taken.push((set, wave, to)),
                None => draft.leave_out(&set, to.is_some()),
            }
        }
        if taken.len() > MAX_SETS {
            draft.refusals.push(too_many_sets());
            return Ok(draft);
        }
        let ids: Vec<_> = taken.iter().map(|(set, ..)| set.id.clone()).collect();
        let states = stream::iter(ids).map(async |id| self.deployments.state(&id).await);
        let states: Vec<_> = states.buffered(CONCURRENT_READS).collect().await;
        let mut unchanged = BTreeSet::new();
        for ((set, wave, to), state) in taken.into_iter().zip(states) {
            let key = set.id.key();
            if draft.take(spec, set, (wave, to), state)? == Work::None {
                unchanged.insert(key);
            }
        }
        draft.make_waves(spec, &unchanged);
        if !draft.campaign.members.is_empty() {
            draft.obstacle = self.overlap(id, &draft.campaign).await?;
        }
        Ok(draft)
    }

    async fn find_sets(
        &self,
        spec: &CampaignSpec,
        retry: ReadRetry,
        refusals: &mut Vec<String>,
    ) -> Result<Vec<Found>, PortError> {
        let config = self.deployments.config();
        let selectors = || spec.waves.iter().map(|wave| &wave.selector);
        let scopes: BTreeMap<_, _> = selectors()
            .flat_map(|it| &it.scopes)
            .map(|scope| (scope.to_string().to_lowercase(), scope))
            .collect();
        let mut sets = BTreeMap::new();
        for scope in scopes.values() {
            config.allowed.scope(scope)?;
            for live in retry.read(|| config.azure.scale_sets(scope)).await? {
                let id = live.body()["id"].as_str().and_then(|id| id.parse::<ScaleSetId>().ok());
                sets.extend(id.map(|id| (id.key(), (id, live))));
            }
        }
        let targets: BTreeMap<_, _> =
            selectors().flat_map(|it| &it.targets).map(|id| (id.key(), id.clone())).collect();
        let unlisted: Vec<_> = targets.into_values().filter(|id| !sets.contains_key(&id.key())).collect();
        let read = async |id: ScaleSetId| {
            config.allowed.set(&id)?;
            let live = retry.read(|| config.azure.scale_set(&id)).await?;
            Ok::<_, PortError>((id, live))
        };
        let read: Vec<_> = stream::iter(unlisted).map(read).buffered(CONCURRENT_READS).try_collect().await?;
        for (id, live) in read {
            match live {
                Some(live) => drop(sets.insert(id.key(), (id, live))),
                None => refusals
                    .push(format!("targets: Azure has no scale set {id}; correct its id, or remove it")),
            }
        }
        // A misspelt id would exclude nothing, and the set that was meant would be rolled.
        for id in selectors().flat_map(|it| &it.exclude).filter(|id| !sets.contains_key(&id.key())) {
            refusals.push(format!("exclude: no wave's scope has {id}; correct its id, or remove it"));
        }
        let found = sets.into_values().map(|(id, live)| {
            let wave = (0..).zip(selectors()).find(|(_, it)| it.selects(&id, &live)).map(|(wave, _)| wave);
            Found { id, live, wave }
        });
        let found: Vec<_> = found.collect();
        let used: BTreeSet<_> = found.iter().filter_map(|set| set.wave).collect();
        for (_, Wave { rules, .. }) in (0..).zip(&spec.waves).filter(|(wave, _)| !used.contains(wave)) {
            refusals.push(format!(
                "wave {} selects no set that an earlier wave has not taken, so the waves are not what the file means; \
                 check the `scopes` and `tags` of it and of those before, or remove it",
                rules.name
            ));
        }
        Ok(found)
    }

    /// Pins each image now, so that the last wave gets the version that the first has tried.
    async fn choose_images(
        &self,
        spec: &CampaignSpec,
        found: &[Found],
        versions: &Versions,
        retry: ReadRetry,
        draft: &mut Draft,
    ) -> Result<(), PortError> {
        let (azure, images) = (&self.deployments.config().azure, &mut draft.campaign.images);
        for listed in &spec.images {
            let sets = found.iter().filter(|set| set.wave.is_some() && set.runs(listed));
            let regions: BTreeMap<_, _> = sets.map(|set| (set.live.location(), &set.id)).collect();
            if regions.is_empty() {
                draft.notes.push(format!("no set of any wave runs the definition of {listed}"));
            }
            if listed.is_pinned() && matches!(versions, Versions::Listed(_)) {
                images.push(listed.clone());
                continue;
            }
            let (family, mut offered) = (listed.family().unwrap_or_else(|| listed.clone()), Vec::new());
            for (region, id) in &regions {
                offered.extend(retry.read(|| azure.versions(id, &family, region)).await?);
            }
            let is_open = |version: &&str| match versions {
                Versions::Listed(given_up) => !given_up.contains(&version_key(&family.at(version))),
                Versions::New(standing, _) => standing.is_new(&family.at(version)),
            };
            match highest_version(offered.iter().map(|it| it.name.as_str()).filter(is_open)) {
                Some(version) => images.push(family.at(&version)),
                None if regions.is_empty() || matches!(versions, Versions::New(..)) => {}
                None => draft.refusals.push(format!("images: {listed} has no version to roll; name one")),
            }
        }
        if let Versions::New(_, unfinished) = versions
            && !images.is_empty()
        {
            let is_replaced = |image: &&Image| images.iter().any(|new| new.family() == image.family());
            images.extend(unfinished.iter().filter(|image| !is_replaced(image)).cloned().collect::<Vec<_>>());
        }
        Ok(())
    }

    /// Two campaigns would take turns on a set that they share, and each would judge the other's image.
    async fn overlap(&self, own: &CampaignId, campaign: &Campaign) -> Result<Option<String>, EngineError> {
        let takes_part = |member: &&CampaignMember| member.state != MemberState::Skipped;
        let wanted: BTreeSet<_> = campaign.members.iter().filter(takes_part).map(|it| it.id.key()).collect();
        let engine = self.deployments.engine.with_workflow(Self { deployments: self.deployments.clone() });
        for state in engine.states(WorkflowKind::Campaign.prefix()).await?.into_iter().flatten() {
            let (Some(id), Some(mut other)) = (state.id, state.campaign) else { continue };
            if id == *own || !other.is_active() {
                continue;
            }
            self.make_whole(&id, &mut other).await?;
            let shared = other.members.iter().filter(takes_part).filter(|it| wanted.contains(&it.id.key()));
            let shared: Vec<_> = shared.map(|member| member.id.short_name()).collect();
            if !shared.is_empty() {
                let sets = abridge(&shared);
                return Ok(Some(format!(
                    "the campaign {id} is under way, and has {sets} too; let it end, or cancel it"
                )));
            }
        }
        Ok(None)
    }
}

/// Whether a set has anything to be rolled.
#[derive(PartialEq, Eq)]
enum Work {
    None,
    Likely,
}

impl Draft {
    fn leave_out(&mut self, Found { id, live, .. }: &Found, runs_an_image: bool) {
        let reason = if runs_an_image { "no wave takes it" } else { "it runs none of the images" };
        let image = live.image().as_ref().map(Image::to_string);
        self.left_out.push(LeftOut { target: id.clone(), image, runs_an_image, reason: reason.to_owned() });
    }

    fn take(
        &mut self,
        spec: &CampaignSpec,
        Found { id, live, .. }: Found,
        (wave, to): (u32, usize),
        state: Result<Option<DeploymentState>, EngineError>,
    ) -> Result<Work, EngineError> {
        let (state, unreadable) = match state {
            Err(error) if error.is_unreadable() => (DeploymentState::default(), Some(error.to_string())),
            state => (state?.unwrap_or_default(), None),
        };
        let (image, has) = (&self.campaign.images[to], live.image());
        let settings = FollowImage { wave, ..FollowImage::default() };
        let mut member =
            CampaignMember::new(state.id.clone().unwrap_or(id), settings, live.location().to_owned());
        member.from = Some(has.as_ref().and_then(Image::version).unwrap_or("latest").to_owned());
        (member.to, member.capacity) = (Some(to), live.capacity().unwrap_or_default());
        // Applying last month's file again must not take the fleet back.
        let is_ahead = has.as_ref().is_some_and(|has| is_higher(has, image));
        let ahead =
            is_ahead.then(|| "it has a higher version, and only `roll` and `rollback` go back".to_owned());
        if let Some(reason) = unreadable.or(refusal_of_managed(&live, &spec.waivers)).or(ahead) {
            member.set_state(MemberState::Skipped, reason);
        } else if state.set.following().is_some() {
            let name = member.id.short_name();
            self.notes.push(format!(
                "{name} follows its image by itself, so new versions reach it outside these waves"
            ));
        }
        // The model alone does not show it, since Terraform writes a model and rolls no instance.
        let has_been_rolled = has.as_ref() == Some(image)
            && state.set.image() == Some(image)
            && state.runs().all(|run| matches!(run.state, RunState::Succeeded | RunState::RolledBack));
        let work =
            if has_been_rolled || member.state == MemberState::Skipped { Work::None } else { Work::Likely };
        self.campaign.members.push(CampaignMember { image: has, ..member });
        Ok(work)
    }

    /// `unchanged` has the keys of the sets with nothing to roll.
    fn make_waves(&mut self, spec: &CampaignSpec, unchanged: &BTreeSet<String>) {
        let campaign = &mut self.campaign;
        campaign.sort_members();
        let mut waves: Vec<_> = spec.waves.iter().map(|wave| wave.rules.clone()).collect();
        if campaign.is_careful() {
            waves = campaign.make_careful(waves);
        }
        let pending = || campaign.members.iter().filter(|member| member.state == MemberState::Pending);
        let with_sets: BTreeSet<_> = pending().map(|member| member.settings.wave).collect();
        // A gate holds even if its own wave has nothing to do: a second `apply` is no way past an approval.
        let last_with_work =
            pending().filter(|it| !unchanged.contains(&it.id.key())).map(|it| it.settings.wave).max();
        let wave = |(number, rules): (u32, WaveRules)| {
            if spec.waivers.emergency.is_some() || Some(number) > last_with_work {
                NamedWave::without_gate(rules)
            } else {
                NamedWave::new(WaveRules {
                    bake: rules.bake.filter(|_| with_sets.contains(&number)),
                    ..rules
                })
            }
        };
        let waves: Vec<_> = (0..).zip(waves).map(wave).collect();

        let mut changes = Vec::new();
        for (place, image) in campaign.images.iter().enumerate() {
            let Some(first) = pending().find(|member| member.to == Some(place)) else { continue };
            let new = Some(image.to_string());
            changes.push(Change {
                field: "image".to_owned(),
                old: None,
                new,
                disruption: Disruption::Reimage,
            });
            if let Some(wave) = waves.get(first.settings.wave as usize).filter(|_| first.settings.wave > 0) {
                self.notes.push(format!("no wave before {} tries {image}", wave.rules.name));
            }
        }
        if let [.., before, last] = &waves[..]
            && last.rules.approval
            && !before.rules.approval
        {
            let (before, last) = (&before.rules.name, &last.rules.name);
            self.notes.push(format!(
                "the approval of {last} comes after it has rolled; to hold before it, give {before} one"
            ));
        }
        if campaign.members.is_empty() && self.refusals.is_empty() {
            self.refusals.push(
                "no set of any wave runs one of the images; `rollset list` shows what they run".to_owned(),
            );
        }
        (campaign.waves, campaign.record.changes) = (waves, changes);
        let untaken: Vec<_> =
            self.left_out.iter().filter(|it| it.runs_an_image).map(|it| it.target.short_name()).collect();
        if !untaken.is_empty() {
            campaign
                .record
                .warn(format!("no wave takes {}, though it runs one of the images", abridge(&untaken)));
        }
        if let Some(reason) = &spec.waivers.emergency {
            let reason = rollset_spec::printable(reason);
            campaign
                .record
                .warn(format!("an emergency, which passes over bakes, checks and approvals: {reason}"));
        }
    }
}
