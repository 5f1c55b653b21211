//! Says what is wrong with a set-up, here or at a server, and how to mend it.

use std::fmt::Write;
use std::path::Path;

use rollset_spec::{Receiver, TargetId};
use serde::Deserialize;

use crate::app::App;
use crate::backend::{ApiClient, Backend, BackendChoice, Lookup};
use crate::cli::args::DoctorOptions;
use crate::cli::input;
use crate::cli::output::Output;
use crate::doctor::{self, Check, Finding, Outcome, Report};
use crate::error::{Error, Exit, Result};

pub async fn run(choice: &BackendChoice, options: DoctorOptions, output: Output) -> Result<Exit> {
    let report = Report::from(match choice.server() {
        None if let Some(whose) = &options.notify => send_trials(whose).await?,
        Some(_) if options.notify.is_some() => {
            return Err(Error::usage("--notify sends from this machine; drop --server and ROLLSET_SERVER, and name the file"));
        }
        None => doctor::run_checks(&options.scope, &options.secret).await,
        Some(server) if options.scope.is_empty() && options.secret.is_empty() => {
            check_server(server).await.unwrap_or_else(|error| {
                let cure = "check --server and ROLLSET_SERVER_AUDIENCE, run `az login`, and have an owner give \
                            you a role with infra/grant.sh. If the app is down, see docs/troubleshooting.md";
                vec![Finding::failed(error, cure).of("server")]
            })
        }
        Some(_) => {
            return Err(Error::usage("a server checks only the scopes that it allows; drop --scope and --secret, or drop --server \
                 and ROLLSET_SERVER to check your own identity"));
        }
    });
    output.print(&report, || checks_text(&report.checks))?;
    Ok(if report.healthy { Exit::Success } else { Exit::Failure })
}

/// Sends a trial message to each receiver of a file, or else of a set or campaign in the store.
async fn send_trials(whose: &str) -> Result<Vec<Check>> {
    let app = App::open()?;
    let mut receivers: Vec<(TargetId, Receiver)> = Vec::new();
    if whose == "-" || Path::new(whose).exists() {
        for request in input::requests(&[whose.into()], &[])? {
            receivers.extend(request.receivers().iter().map(|it| (request.target_id(), it.clone())));
        }
    } else {
        let target = (&app as &dyn Backend).resolve_target(Lookup { id: whose, ..Lookup::default() }).await?;
        receivers.extend(app.rollset.receivers(&target).await?.into_iter().map(|it| (target.clone(), it)));
    }
    if receivers.is_empty() {
        return Err(Error::Usage(format!("--notify: {whose} has no `notify`; see docs/notifications.md")));
    }
    let mut checks = Vec::new();
    for (place, (target, receiver)) in receivers.iter().enumerate() {
        // Many sets may share one channel.
        if receivers[..place].iter().all(|(_, earlier)| earlier.url != receiver.url) {
            let cure = "check its `url` and `format`, and that this machine reaches it";
            let finding = match app.rollset.send_trial(target, receiver).await {
                Ok(()) => {
                    Finding::ok(format!("{receiver} has taken a trial message; see that it has arrived"))
                }
                Err(why) => Finding::failed(format!("{receiver}: {why}"), cure),
            };
            checks.push(finding.of("notify"));
        }
    }
    Ok(checks)
}

/// Checks that the caller can sign in, and then has the server check its own set-up.
async fn check_server(server: &str) -> Result<Vec<Check>> {
    #[derive(Deserialize)]
    struct Me {
        actor: Option<String>,
        roles: Vec<String>,
        version: String,
    }
    let remote = ApiClient::new(server)?;
    let Me { actor, roles, version } = remote.get("me", &[]).await?;
    let actor = actor.as_deref().unwrap_or("the token");
    let detail = format!("{server} runs {version}, and knows {actor} as {}", roles.join(", "));
    let finding = match env!("CARGO_PKG_VERSION") {
        own if own == version => Finding::ok(detail),
        own => Finding::warning(detail, format!("this is {own}; install the server's version")),
    };
    let Report { checks, .. } = remote.get("doctor", &[]).await?;
    Ok(std::iter::once(finding.of("server")).chain(checks).collect())
}

fn checks_text(checks: &[Check]) -> String {
    let mut text = String::new();
    let mut add = |mark: &str, label: &str, detail: &str| {
        let _ =
            writeln!(text, "{mark:<8}{label:<13}{}", detail.trim().replace('\n', &format!("\n{:21}", "")));
    };
    for Check { name, finding } in checks {
        let mark = match finding.outcome {
            Outcome::Ok => "ok",
            Outcome::Warning => "warning",
            Outcome::Failed => "FAILED",
        };
        add(mark, name, &finding.detail);
        if let Some(cure) = &finding.cure {
            add("", "  to mend:", cure);
        }
    }
    text
}
