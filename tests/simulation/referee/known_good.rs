//! Promise 9: each rollback ends on a model that was seen to work.

use super::Build;
use super::runs::Direction;

/// What has been seen of the builds that a set has had.
#[derive(Default)]
pub struct Models {
    /// Every build that an instance has been seen to serve with.
    worked: Vec<Build>,
    /// The builds that runs brought to the set, and on which none has succeeded since.
    unproven: Vec<Build>,
    /// The build of the last run that succeeded with every instance serving.
    proven: Option<Build>,
    /// The builds that served when the present run began, once it has listed the set.
    at_start: Option<Vec<Build>>,
    /// Where a rollback must go, if that is beyond doubt.
    expected: Option<Build>,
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

    pub fn seen_serving(&mut self, builds: Vec<Build>) {
        for build in &builds {
            insert(&mut self.worked, build);
        }
        self.at_start.get_or_insert(builds);
    }

    pub fn has_worked(&self, build: &Build) -> bool {
        self.worked.contains(build)
    }

    /// A run has written this build to the model, or begun to roll it.
    pub fn tried(&mut self, build: &Build) {
        let served = |build: &Build| self.at_start.as_ref().is_some_and(|builds| builds.contains(build));
        if !served(build) && self.proven.as_ref() != Some(build) {
            let is_alone = self.at_start.iter().flatten().all(|other| Some(other) == self.proven.as_ref());
            self.expected = self.proven.clone().filter(|proven| served(proven) && is_alone);
            insert(&mut self.unproven, build);
        }
    }

    pub fn succeeded(&mut self, build: &Build, all_serve: bool) {
        self.unproven.retain(|other| other != build);
        self.proven = all_serve.then(|| build.clone());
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
