//! What `preset: careful` means for a campaign as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rollset_spec::{Preset, WaveRules};

use super::state::{Campaign, CampaignMember, MemberState};

/// The first wave sees half a day of traffic. The third bake is also that of each later wave.
const BAKES: [Duration; 3] = [Duration::from_hours(12), Duration::from_hours(4), Duration::from_hours(2)];

/// How many regions the third and the fourth wave take, where a campaign has only one wave of its own.
const REGIONS: [usize; 2] = [3, 12];

/// Regions that stand in for each other: <https://learn.microsoft.com/azure/reliability/regions-list>
const PAIRS: &str = "australiacentral-australiacentral2 australiaeast-australiasoutheast brazilsouth-southcentralus \
    brazilsouth-brazilsoutheast canadacentral-canadaeast centralindia-southindia westindia-southindia centralus-eastus2 \
    eastasia-southeastasia eastus-westus eastus-westus3 francecentral-francesouth germanynorth-germanywestcentral \
    japaneast-japanwest koreacentral-koreasouth northcentralus-southcentralus northeurope-westeurope \
    norwayeast-norwaywest southafricanorth-southafricawest swedencentral-swedensouth switzerlandnorth-switzerlandwest \
    uaecentral-uaenorth uksouth-ukwest westcentralus-westus2";

pub(super) fn are_paired(one: &str, other: &str) -> bool {
    let mut pairs = PAIRS.split(' ').filter_map(|pair| pair.split_once('-'));
    pairs.any(|pair| pair == (one, other) || pair == (other, one))
}

impl Campaign {
    pub(super) fn is_careful(&self) -> bool {
        let job = &self.request.job;
        job.emergency().is_none() && job.rules().is_some_and(|rules| rules.preset == Some(Preset::Careful))
    }

    /// The followers' numbered waves as named ones, which the sets are then numbered by.
    pub(super) fn name_waves(&mut self) -> Vec<WaveRules> {
        let mut soaks = BTreeMap::<u32, Duration>::new();
        for member in &self.members {
            let soak = soaks.entry(member.settings.wave).or_default();
            *soak = member.settings.wave_soak.max(*soak);
        }
        let places: BTreeMap<_, _> = soaks.keys().copied().zip(0..).collect();
        for settings in self.members.iter_mut().map(|member| &mut member.settings) {
            (settings.wave, settings.wave_soak) = (places[&settings.wave], Duration::ZERO);
        }
        let named = |(number, soak): (u32, Duration)| WaveRules {
            name: number.to_string(),
            bake: (!soak.is_zero()).then_some(soak),
            ..WaveRules::default()
        };
        soaks.into_iter().map(named).collect()
    }

    /// Splits a lone wave, and gives a bake to each wave before the last that has none.
    pub(super) fn make_careful(&mut self, mut waves: Vec<WaveRules>) -> Vec<WaveRules> {
        if let [only] = &waves[..] {
            let count = split(&mut self.members);
            let part = |number| WaveRules {
                name: format!("{}.{number}", only.name),
                approval: only.approval && number == count,
                ..only.clone()
            };
            waves = (1..=count).map(part).collect();
            self.sort_members();
        }
        let before_last = waves.len().saturating_sub(1);
        for (place, wave) in waves.iter_mut().enumerate().take(before_last) {
            wave.bake.get_or_insert(BAKES[place.min(BAKES.len() - 1)]);
        }
        waves
    }
}

/// The smallest set of each image, then the largest, and then whole regions, the small ones first. Returns how many waves
/// that makes.
fn split(members: &mut [CampaignMember]) -> u32 {
    let mut parts = vec![None; members.len()];
    // A set with no instances proves nothing.
    let can_lead =
        |place: &usize| members[*place].state == MemberState::Pending && members[*place].capacity > 0;
    let mut by_image = BTreeMap::<_, Vec<usize>>::new();
    for place in (0..members.len()).filter(can_lead) {
        by_image.entry(members[place].to).or_default().push(place);
    }
    for places in by_image.values_mut() {
        places.sort_by_key(|place| members[*place].capacity);
        parts[places[places.len() - 1]] = Some(1);
        parts[places[0]] = Some(0);
    }
    let mut sizes = BTreeMap::<&str, u64>::new();
    for (member, _) in members.iter().zip(&parts).filter(|(_, part)| part.is_none()) {
        *sizes.entry(&member.location).or_default() += member.capacity;
    }
    let mut regions: Vec<_> = sizes.keys().copied().collect();
    regions.sort_by_key(|region| sizes[region]);
    let part_of = |member: &CampaignMember| match regions.iter().position(|region| *region == member.location)
    {
        Some(place) if place < REGIONS[0] => 2,
        Some(place) if place < REGIONS[0] + REGIONS[1] => 3,
        _ => 4,
    };
    let parts: Vec<u8> =
        members.iter().zip(parts).map(|(it, part)| part.unwrap_or_else(|| part_of(it))).collect();
    // A part whose sets are all skipped would only add a bake, so they go with the part before.
    let pending = members.iter().zip(&parts).filter(|(member, _)| member.state == MemberState::Pending);
    let used: BTreeSet<_> = pending.map(|(_, part)| *part).collect();
    for (member, part) in members.iter_mut().zip(parts) {
        member.settings.wave = (0..).zip(used.range(..=part)).last().map_or(0, |(number, _)| number);
    }
    (1..).zip(&used).last().map_or(1, |(count, _)| count)
}
