//! The command line's grammar. Its names are a contract.

pub mod help;
mod roll;
#[cfg(feature = "simulator")]
mod simulator;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use rollset_spec::{AnyRequest, Scope};
use url::Url;

pub use self::roll::{ConsentOptions, PolicyOptions, RollOptions};
#[cfg(feature = "simulator")]
pub use self::simulator::{DemoOptions, Durations, SimulateOptions};
use crate::backend::Lookup;
use crate::cli::input;
use crate::error::Error;

/// Deploys Azure VM scale sets and rolls changes through their instances, durably.
#[derive(Parser)]
#[command(version, after_help = "Try `rollset demo`: it needs no account.")]
#[command(mut_subcommands = help::with_examples)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print data as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Work through the API of a rollset that is running there, in place of a store
    #[arg(long, global = true, env = "ROLLSET_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// Also append the plan or the result to this file, as Markdown
    #[arg(long, global = true, value_name = "FILE")]
    pub summary: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch a roll survive a crash, against the simulator
    #[cfg(feature = "simulator")]
    Demo(DemoOptions),
    /// Check requests, offline
    Validate(Files),
    /// Print the ARM body that would create each set, with secrets masked
    Render(Files),
    /// Print the JSON Schema of a request, for editors
    Schema,
    /// Show what `apply` would change, and which instances that would touch
    Plan {
        #[command(flatten)]
        files: Files,
        /// Exit with 3 if there is anything to do
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        consent: ConsentOptions,
    },
    /// Run requests and follow them; run again, it picks up where it stopped
    Apply {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        options: WriteOptions,
        #[command(flatten)]
        consent: ConsentOptions,
    },
    /// Roll any scale set, even Terraform's, to an image; with none, roll its stale instances
    Roll {
        #[command(flatten)]
        targets: RollTargets,
        #[command(flatten)]
        labels: Labels,
        #[command(flatten)]
        options: WriteOptions,
        #[command(flatten)]
        roll: Box<RollOptions>,
    },
    /// Store the policy of any scale set, and change nothing in Azure; with no flags, print it
    Configure(Box<ConfigureOptions>),
    /// Start no more instances; those in flight are finished
    Pause(ControlOptions),
    /// Go on from a pause or a halt, and follow the run
    Resume {
        #[command(flatten)]
        flags: ControlOptions,
        /// Pass this check for the rest of the run; needs --note to say why; may be repeated
        #[arg(long = "override", value_name = "CHECK")]
        overrides: Vec<String>,
    },
    /// Go on past the canary, a stage or a wave, and follow the run
    Approve {
        #[command(flatten)]
        flags: ControlOptions,
        /// Act only if the campaign is at this wave
        #[arg(long, value_name = "NAME")]
        wave: Option<String>,
    },
    /// Stop a run for good, leaving the model as it is
    Cancel(ControlOptions),
    /// Go back to the newest model that was seen to work
    Rollback {
        #[command(flatten)]
        flags: ControlOptions,
        /// Go there instead: a version of the set's image, any image, or the model of a run
        #[arg(long, value_name = "VERSION|IMAGE|RUN")]
        to: Option<String>,
        /// How many instances may be down at once; by default, as in the run that is undone
        #[arg(long, value_name = "COUNT|PERCENT")]
        max_unavailable: Option<String>,
        /// How many must go on serving; by default, as in the run that is undone
        #[arg(long, value_name = "COUNT")]
        min_serving: Option<String>,
    },
    /// Delete a scale set that rollset owns
    Delete(SetAction),
    /// Give up a scale set, leaving it as it is
    Release(SetAction),
    /// List live scale sets, with image, stale instances and health source
    List {
        /// /subscriptions/ID, or /subscriptions/ID/resourceGroups/NAME
        #[arg(long)]
        scope: String,
    },
    /// Show what each instance runs, how old that is, and its health
    Instances(InstancesOptions),
    /// Print a live scale set as a request
    Export(Set),
    /// Print requests from `terraform show -json`, a .tfstate, `pulumi stack export` or Pulumi YAML
    Convert {
        #[command(flatten)]
        file: File,
        /// The subscription, where the file does not say
        #[arg(long, value_name = "ID")]
        subscription: Option<String>,
    },
    /// Hand requests to a server, the `deployments` queue or the store, and return
    Submit {
        #[command(flatten)]
        files: Files,
        /// Check the requests, and send nothing
        #[arg(long)]
        dry_run: bool,
        /// Accepted for symmetry with `apply`: `submit` never waits for a run
        #[arg(long, hide = true)]
        no_wait: bool,
        /// Give up on sending after this long, such as 30s
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Show where runs stand, and what they wait for
    Status(AnySet),
    /// Show why instances failed: statuses, checks and the end of the serial log
    Diagnose {
        #[command(flatten)]
        set: Set,
        /// An instance's id, name or host name; by default, those that failed last and those that are down
        instance: Option<String>,
    },
    /// Follow a scale set's runs to their end
    Wait {
        #[command(flatten)]
        set: Set,
        /// Follow this request's run, waiting for the request to arrive if need be
        #[arg(long, value_name = "ID")]
        request_id: Option<String>,
        /// Stop following after this long, such as 30m, and exit with 4
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Show who asked for what, and what came of it
    History {
        #[command(flatten)]
        set: AnySet,
        /// Show only this much of the past, such as 7d
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        since: Option<Duration>,
        /// Show only the newest N rows
        #[arg(long, value_name = "N")]
        limit: Option<NonZeroUsize>,
    },
    /// Compare live sets with what rollset last made of them
    Drift {
        #[command(flatten)]
        set: AnySet,
        /// Exit with 3 if any has drifted
        #[arg(long)]
        check: bool,
    },
    /// Run the Functions handler; with the embedded store, also run its queue and timers
    Serve {
        /// Where to listen, on 127.0.0.1
        #[arg(long, env = "FUNCTIONS_CUSTOMHANDLER_PORT", default_value_t = 7071)]
        port: u16,
    },
    /// Serve a local Azure, and print the variables that point rollset at it
    #[cfg(feature = "simulator")]
    Simulate(SimulateOptions),
    /// Check credentials, roles and endpoints, and say how to mend each
    Doctor(DoctorOptions),
    /// Write the Function App's zip
    Package(PackageOptions),
    /// Print a script that completes commands and flags
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct File {
    /// YAML or JSON; `-` for standard input
    #[arg(value_name = "FILE")]
    pub path: PathBuf,
}

#[derive(Args)]
pub struct Files {
    /// YAML or JSON files, or folders of them; `-` for standard input
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// Merge this over each request: mappings by key, named blocks by name, the rest replaced; may be repeated
    #[arg(long = "overlay", value_name = "FILE")]
    pub overlays: Vec<PathBuf>,
}

impl Files {
    pub fn requests(&self) -> Result<Vec<AnyRequest>, Error> {
        input::requests(&self.paths, &self.overlays)
    }
}

/// Where to look for a set that is given by its name.
#[derive(Args)]
pub struct Place {
    /// The resource group of the set that ID names
    #[arg(long, short = 'g', value_name = "GROUP", requires = "id")]
    resource_group: Option<String>,
    /// Its subscription; by default, any that you can see
    #[arg(long, value_name = "GUID", requires = "id", value_parser = subscription)]
    subscription: Option<Scope>,
}

fn subscription(text: &str) -> Result<Scope, &'static str> {
    let whole = text.parse::<Scope>().ok().filter(|scope| scope.resource_group().is_none());
    whole.ok_or("give a subscription's id alone; a resource group goes in -g")
}

impl Place {
    pub fn lookup<'a>(&'a self, id: &'a str) -> Lookup<'a> {
        let subscription = self.subscription.as_ref().map(Scope::subscription);
        Lookup { id, group: self.resource_group.as_deref(), subscription }
    }
}

#[derive(Args)]
pub struct Set {
    /// NAME, GROUP/NAME, SUBSCRIPTION/GROUP/NAME or an ARM id; or, if the command takes campaigns, campaign/NAME or a campaign's image
    #[arg(value_name = "ID")]
    id: String,
    #[command(flatten)]
    place: Place,
}

impl Set {
    pub fn lookup(&self) -> Lookup<'_> {
        self.place.lookup(&self.id)
    }
}

#[derive(Args)]
pub struct AnySet {
    /// NAME, GROUP/NAME, SUBSCRIPTION/GROUP/NAME or an ARM id; by default, every set that this store knows
    #[arg(value_name = "ID")]
    id: Option<String>,
    #[command(flatten)]
    place: Place,
}

impl AnySet {
    pub fn lookup(&self) -> Option<Lookup<'_>> {
        self.id.as_deref().map(|id| self.place.lookup(id))
    }
}

#[derive(Args)]
pub struct InstancesOptions {
    /// NAME, GROUP/NAME, SUBSCRIPTION/GROUP/NAME or an ARM id
    #[arg(required_unless_present = "scope")]
    pub id: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// Every set in /subscriptions/ID[/resourceGroups/NAME]
    #[arg(long, conflicts_with_all = ["id", "Place"])]
    pub scope: Option<Scope>,
    /// Only those whose image version was published longer ago than this, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub older_than: Option<Duration>,
}

#[derive(Args)]
pub struct SetAction {
    #[command(flatten)]
    pub set: Set,
    #[command(flatten)]
    pub labels: Labels,
    #[command(flatten)]
    pub options: WriteOptions,
}

#[derive(Args)]
pub struct Labels {
    /// Free text for the history, such as a ticket
    #[arg(long)]
    pub note: Option<String>,
    /// Makes the command safe to repeat: the same id is the same request
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
}

/// The sets that `roll` acts on: one by id, or many by scope and tags.
#[derive(Args)]
pub struct RollTargets {
    /// NAME, GROUP/NAME, SUBSCRIPTION/GROUP/NAME or an ARM id
    #[arg(required_unless_present = "scope")]
    pub id: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// Roll the sets in /subscriptions/ID[/resourceGroups/NAME], as one campaign
    #[arg(long, conflicts_with_all = ["id", "Place", "instances", "follow_image", "wave", "wave_soak", "drift"])]
    pub scope: Option<String>,
    /// Only those with this tag; may be repeated
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "id", value_parser = crate::wire::tag)]
    pub tag: Vec<(String, String)>,
    /// Also those that run another image definition than --image
    #[arg(long, conflicts_with = "id", requires = "image")]
    pub change_image: bool,
}

#[derive(Args)]
pub struct ConfigureOptions {
    #[command(flatten)]
    pub set: Set,
    /// Take `rollout`, `drift`, `follow_image` and `notify` from YAML or JSON, in place of flags; `-` for standard input
    #[arg(long, conflicts_with_all = ["PolicyOptions", "unset", "allow_managed"])]
    pub file: Option<PathBuf>,
    /// Drop a key from the policy, such as `window`, `drift` or `checks.NAME`; may be repeated
    #[arg(long, value_name = "KEY")]
    pub unset: Vec<String>,
    /// Let a set that AKS, Service Fabric or Azure DevOps manages be repaired, or follow its image
    #[arg(long)]
    pub allow_managed: bool,
    /// Check the request, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub labels: Labels,
    #[command(flatten)]
    pub policy: PolicyOptions,
}

#[derive(Args, Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct WriteOptions {
    /// Show what would be done, and do nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Store the request and return; `wait` or `serve` carries it out
    #[arg(long)]
    pub no_wait: bool,
    /// Stop following after this long, such as 30m, and exit with 4; the run can be picked up again
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub timeout: Option<Duration>,
    /// Exit with 1 if the run succeeds and has skipped an instance, such as a stopped one, that --instances has not left out
    #[arg(long)]
    pub fail_on_skipped: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct ControlOptions {
    #[command(flatten)]
    pub action: SetAction,
    /// Act only on this run
    #[arg(long, value_name = "ID")]
    pub run_id: Option<String>,
}

#[derive(Args)]
pub struct DoctorOptions {
    /// Check the roles on /subscriptions/ID[/resourceGroups/NAME]; by default, on the allowed scopes
    #[arg(long)]
    pub scope: Vec<Scope>,
    /// Check that this Key Vault secret can be read; may be repeated
    #[arg(long, value_name = "URL")]
    pub secret: Vec<Url>,
    /// Only send a trial message: to the receivers of a request file, or to those stored for a set or a campaign
    #[arg(long, value_name = "FILE|ID", conflicts_with_all = ["scope", "secret"])]
    pub notify: Option<String>,
}

#[derive(Args)]
pub struct PackageOptions {
    /// This version of rollset, built for Linux on x86-64; by default, this very program
    #[arg(long, value_name = "PATH")]
    pub binary: Option<PathBuf>,
    /// Where to write the zip
    #[arg(long, short, value_name = "PATH", default_value = "rollset.zip")]
    pub output: PathBuf,
}
