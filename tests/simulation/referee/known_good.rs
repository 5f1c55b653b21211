//! Promise 9: each rollback ends on a model that was seen to work.

use rollset_simulator::SetTruth;

use super::Build;
use super::runs::Direction;

/// What has been seen of the builds that a set has had.
#[derive(Default)]
pub struct Models {
    /// Every build that an instance has been seen to serve with.
    worked: Vec<Build>,
    /// The builds of instances that a load balancer has passed though they did not serve.
    wrongly_passed: Vec<Build>,
    /// The builds that runs brought to the set, and on which none has succeeded since.
    unproven: Vec<Build>,
    /// The build of the last run that succeeded with every instance serving.
    proven: Option<Build>,
    /// The builds that served when the present run began, once it has listed the set.
    at_start: Option<Vec<Build>>,
    /// The builds that still served when it first changed anything.
    at_first_change: Vec<Build>,
    /// The builds that rollset cannot know to be good, as when a run succeeded while a write of secrets was in doubt.
    in_doubt: Vec<Build>,
    /// Where a rollback must go, if that is beyond doubt.
    expected: Option<Build>,
    /// A build that had worked, and that the present run has brought back to a set in which nothing served.
    brought_back: Option<Build>,
}

fn insert(builds: &mut Vec<Build>, build: &Build) {
    if !builds.contains(build) {
        builds.push(build.clone());
    }
}

impl Models {
    pub fn run_started(&mut self, direction: Direction) {
        self.at_start = None;
        // What is rolled back from is no longer known to be good.
        *if direction == Direction::Forward { &mut self.expected } else { &mut self.proven } = None;
    }

    pub fn seen_serving(&mut self, builds: Vec<Build>, has_begun: bool) {
        if !has_begun {
            self.at_first_change.clone_from(&builds);
        }
        for build in &builds {
            insert(&mut self.worked, build);
        }
        self.at_start.get_or_insert(builds);
    }

    pub fn passed_wrongly(&mut self, build: &Build) {
        insert(&mut self.wrongly_passed, build);
    }

    pub fn only_seemed_to_work(&self, build: &Build) -> bool {
        self.wrongly_passed.contains(build) && !self.has_worked(build)
    }

    pub fn has_worked(&self, build: &Build) -> bool {
        self.worked.contains(build)
    }

    /// A run has written this build to the model, or begun to roll it.
    pub fn tried(&mut self, build: &Build, with_other_data_disks: bool) {
        let served = |build: &Build| self.at_start.as_ref().is_some_and(|builds| builds.contains(build));
        if !served(build) && self.proven.as_ref() != Some(build) {
            let is_alone = self.at_start.iter().flatten().all(|other| Some(other) == self.proven.as_ref());
            self.expected = self
                .proven
                .clone()
                .filter(|proven| self.at_first_change.contains(proven) && served(proven) && is_alone);
            if self.at_start.as_ref().is_some_and(Vec::is_empty)
                && self.has_worked(build)
                && !self.unproven.contains(build)
            {
                self.brought_back = Some(build.clone());
            }
            if !(with_other_data_disks && self.has_worked(build)) {
                insert(&mut self.unproven, build);
            }
        }
    }

    /// Giving up a return to what worked says nothing against it.
    pub fn run_ended(&mut self, is_cancelled: bool) {
        if let Some(build) = self.brought_back.take().filter(|_| is_cancelled) {
            self.unproven.retain(|other| *other != build);
        }
    }

    /// A run has succeeded on `build`. One that has found no instance running has tried nothing.
    pub fn succeeded(&mut self, build: &Build, set: &SetTruth, is_in_doubt: bool) {
        self.unproven.retain(|other| other != build);
        // Under `latest`, a run asks for no version in particular, and succeeds on those that its instances have.
        if Build::of_model(set, "one") != Build::of_model(set, "another") {
            let serves =
                |other: &Build| set.instances.iter().any(|it| it.serving && Build::of_instance(it) == *other);
            self.unproven.retain(|other| !(serves(other) && other.with_image(&build.disk.image) == *build));
        }
        if set.instances.iter().all(|it| it.stopped || it.busy) {
            return;
        }
        let all_serve = set.instances.iter().all(|it| it.serving && Build::of_instance(it) == *build);
        self.proven = all_serve.then(|| build.clone());
        self.in_doubt.retain(|other| other != build);
        self.in_doubt.extend(is_in_doubt.then(|| build.clone()));
    }

    /// A run that changed nothing has found the last one's instances failing.
    pub fn proven_has_done_harm(&mut self) {
        self.proven = None;
    }

    /// An instance has failed with this build, and rollset cannot know that those which serve have it too.
    pub fn doubt(&mut self, build: &Build) {
        insert(&mut self.in_doubt, build);
    }

    pub fn is_expected_in_doubt(&self) -> bool {
        self.expected.as_ref().is_some_and(|expected| self.in_doubt.contains(expected))
    }

    /// Somebody else has written the model.
    pub fn forget_order(&mut self) {
        (self.proven, self.expected) = (None, None);
    }

    /// Why a rollback should not have ended on this build. Of some sets, rollset can restore only the image.
    pub fn fault_in_destination(&self, build: &Build, only_image: bool) -> Option<String> {
        let is_same = |other: &Build| other == build || (only_image && other.disk.image == build.disk.image);
        if !self.worked.iter().any(is_same) {
            Some(format!("{build:?} was never seen to work"))
        } else if self.unproven.contains(build) && !only_image {
            Some(format!("the last run on {build:?} did not succeed"))
        } else {
            let expected = self.expected.as_ref().filter(|expected| !is_same(expected))?;
            Some(format!("it is on {build:?}, and {expected:?} is the newest that worked"))
        }
    }
}
