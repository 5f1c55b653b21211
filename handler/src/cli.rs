//! The command line's grammar. Its names are a contract.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use serde_json::{Value, json};

/// Deploys Azure VM scale sets and rolls changes through their instances, durably.
#[derive(Parser)]
#[command(version, after_help = "Try `rollset demo`: it needs no account.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print data as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch a roll survive a crash, against the simulator
    #[cfg(feature = "simulator")]
    Demo,
    /// Check requests, offline
    Validate(File),
    /// Print the ARM body that would create each set, with secrets masked
    Render(File),
    /// Print the JSON Schema of a request, for editors
    Schema,
    /// Show what `apply` would change, and which instances that would touch
    Plan {
        #[command(flatten)]
        file: File,
        /// Exit with 3 if there is anything to do
        #[arg(long)]
        check: bool,
    },
    /// Run requests and follow them; run again, it picks up where it stopped
    Apply {
        #[command(flatten)]
        file: File,
        #[command(flatten)]
        options: WriteOptions,
    },
    /// Roll any scale set, even Terraform's, to an image; with none, roll its stale instances
    Roll {
        #[command(flatten)]
        action: SetAction,
        #[command(flatten)]
        roll: Box<RollOptions>,
    },
    /// Start no more instances; those in flight are finished
    Pause(Steering),
    /// Go on from a pause or a halt, and follow the run
    Resume(Steering),
    /// Go on past the canary, and follow the run
    Approve(Steering),
    /// Stop a run for good, leaving the model as it is
    Cancel(Steering),
    /// Restore the model from before the last run that changed it
    Rollback(Steering),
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
    /// Send requests to the `deployments` queue, for a handler to run
    Submit {
        #[command(flatten)]
        file: File,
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
    History(AnySet),
    /// Run the Functions handler; with the embedded store, also run its queue and timers
    Serve {
        /// Where to listen, on 127.0.0.1
        #[arg(long, env = "FUNCTIONS_CUSTOMHANDLER_PORT", default_value_t = 7071)]
        port: u16,
    },
    /// Serve a local Azure, and print the variables that point rollset at it
    #[cfg(feature = "simulator")]
    Simulate(crate::commands::SimulateOptions),
}

#[derive(Args)]
pub struct File {
    /// YAML or JSON; `-` for standard input
    #[arg(value_name = "FILE")]
    pub path: PathBuf,
}

#[derive(Args)]
pub struct Set {
    /// An ARM id; or NAME or GROUP/NAME of a set that this store knows
    #[arg(value_name = "ID")]
    pub id: String,
}

#[derive(Args)]
pub struct AnySet {
    /// An ARM id, NAME or GROUP/NAME; by default, every set that this store knows
    #[arg(value_name = "ID")]
    pub id: Option<String>,
}

#[derive(Args)]
pub struct SetAction {
    #[command(flatten)]
    pub set: Set,
    /// Free text for the history, such as a ticket
    #[arg(long)]
    pub note: Option<String>,
    /// Makes the command safe to repeat: the same id is the same request
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
    #[command(flatten)]
    pub options: WriteOptions,
}

#[derive(Args, Clone, Copy)]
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
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Steering {
    #[command(flatten)]
    pub action: SetAction,
    /// Act only on this run
    #[arg(long, value_name = "ID")]
    pub run_id: Option<String>,
}

/// The `rollout` keys. They stay text here, so that the request reader is the one judge of them.
#[derive(Args)]
#[command(next_help_heading = "Rollout")]
pub struct RollOptions {
    /// An image's id, or publisher:offer:sku:version
    #[arg(long)]
    pub image: Option<String>,
    /// `rolling`, or `model_only` to touch no instance
    #[arg(long)]
    mode: Option<String>,
    /// How many instances may be down at once [default: 20%]
    #[arg(long, value_name = "COUNT|PERCENT")]
    max_unavailable: Option<String>,
    /// How many go first, on their own [default: 1]
    #[arg(long, value_name = "COUNT")]
    canary: Option<String>,
    /// How long they must stay healthy [default: 0s]
    #[arg(long, value_name = "DURATION")]
    canary_soak: Option<String>,
    /// Hold after the canary until `rollset approve`
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    require_approval: Option<String>,
    /// How long an instance has to turn healthy [default: 10m]
    #[arg(long, value_name = "DURATION")]
    health_timeout: Option<String>,
    /// How many instances may fail [default: 0]
    #[arg(long, value_name = "COUNT")]
    max_failed: Option<String>,
    /// What to do past that [default: halt]
    #[arg(long, value_name = "halt|rollback")]
    on_failure: Option<String>,
    /// Which instances are reimaged [default: when_needed]
    #[arg(long, value_name = "when_needed|always|never")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    reimage: Option<String>,
    /// The most that the plan may disrupt [default: reimage]
    #[arg(long, value_name = "none|update|reimage")]
    max_disruption: Option<String>,
    /// What to do about protected instances [default: skip]
    #[arg(long, value_name = "skip|wait")]
    protected: Option<String>,
    /// A hook to ask before each instance is taken down
    #[arg(long, value_name = "URL", alias = "drain")]
    drain_url: Option<String>,
    /// How long it has for each [default: 10m]
    #[arg(long, value_name = "DURATION")]
    drain_timeout: Option<String>,
    /// What to do then [default: halt]
    #[arg(long, value_name = "halt|skip|proceed")]
    drain_on_timeout: Option<String>,
    /// When work may start, as in 'tue,wed 22:00-04:00 Europe/Berlin'; may be repeated
    #[arg(long, value_name = "[DAYS] START-END [ZONE]", value_parser = window)]
    window: Vec<Value>,
}

impl RollOptions {
    pub fn rollout(&self) -> Value {
        let drain =
            [&self.drain_url, &self.drain_timeout, &self.drain_on_timeout].iter().any(|flag| flag.is_some());
        json!({
            "mode": self.mode,
            "max_unavailable": self.max_unavailable,
            "canary": self.canary,
            "canary_soak": self.canary_soak,
            "require_approval": self.require_approval,
            "health_timeout": self.health_timeout,
            "max_failed": self.max_failed,
            "on_failure": self.on_failure,
            "reimage": self.reimage,
            "max_disruption": self.max_disruption,
            "protected": self.protected,
            "drain": drain.then(|| json!({ "url": self.drain_url, "timeout": self.drain_timeout, "on_timeout": self.drain_on_timeout })),
            "window": self.window,
        })
    }
}

fn window(text: &str) -> Result<Value, &'static str> {
    const SHAPE: &str = "write it as '22:00-04:00', or as 'tue,wed 22:00-04:00 Europe/Berlin'";
    let words: Vec<_> = text.split([' ', ',']).filter(|word| !word.is_empty()).collect();
    let (days, rest) = words.split_at(words.iter().position(|word| word.contains(':')).ok_or(SHAPE)?);
    let ([hours] | [hours, _]) = rest else { return Err(SHAPE) };
    let (start, end) = hours.split_once('-').ok_or(SHAPE)?;
    Ok(json!({ "days": days, "start": start, "end": end, "time_zone": rest.get(1) }))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_grammar_is_sound() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_rollout_key_has_a_flag() {
        let Command::Roll { roll, .. } = Cli::parse_from(["rollset", "roll", "web"]).command else {
            panic!("not a roll")
        };
        let keys = |object: Value| {
            object.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(keys(roll.rollout()), keys(json!(rollset_spec::Rollout::default())));
    }

    #[test]
    fn a_window_is_days_hours_and_a_zone() {
        let whole = json!({ "days": ["tue", "wed"], "start": "22:00", "end": "04:00", "time_zone": "America/Port-au-Prince" });
        assert_eq!(window("tue, wed 22:00-04:00 America/Port-au-Prince"), Ok(whole));
        assert_eq!(
            window("9:00-17:00"),
            Ok(json!({ "days": [], "start": "9:00", "end": "17:00", "time_zone": null }))
        );
        assert!(window("tue").is_err() && window("22:00 04:00").is_err());
    }
}
