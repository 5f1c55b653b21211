//! The Functions host, with real handler processes: copies of this binary.

// Without the standard harness, clippy cannot tell that all of this is test code.
#![allow(clippy::unwrap_used)]

mod delivery;
mod handler;

use std::path::Path;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use rollset_simulator::{FunctionApp, Host, HostError, HostSettings, Message, Outcome, Settings, Simulator};
use rustix::process::{Pid, test_kill_process};
use serde_json::{Value, json};

use crate::delivery::{
    a_publication_is_delivered_until_it_succeeds_unless_it_is_lost,
    a_timer_can_have_its_own_period_and_be_fired_by_hand,
};

fn block_on(future: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future);
}

macro_rules! trials {
    ($($test:ident,)*) => {
        vec![$(Trial::test(stringify!($test), || {
            block_on($test());
            Ok(())
        })),*]
    };
}

fn main() {
    if let Ok(port) = std::env::var("FUNCTIONS_CUSTOMHANDLER_PORT") {
        return block_on(handler::serve(port.parse().unwrap()));
    }
    let trials = trials![
        a_binary_message_arrives_in_base64_with_quoted_metadata,
        a_text_message_is_wrapped_twice_and_leaks_into_the_metadata,
        a_message_that_keeps_failing_is_dead_lettered,
        a_reply_that_is_not_an_object_fails_and_an_empty_one_times_out,
        a_killed_handler_is_replaced_and_its_message_comes_again,
        a_crashed_handler_is_replaced,
        a_handler_that_exits_cleanly_is_not_replaced,
        a_handler_that_cannot_start_is_reported_with_its_output,
        variables_that_could_lead_to_real_azure_are_not_inherited,
        concurrency_is_limited_for_each_handler,
        a_slow_invocation_keeps_its_lock,
        timers_follow_their_schedule_and_events_arrive_as_objects,
        a_publication_is_delivered_until_it_succeeds_unless_it_is_lost,
        a_timer_can_have_its_own_period_and_be_fired_by_hand,
        bindings_that_the_real_host_refuses_are_refused,
        the_apps_own_files_start_and_its_handlers_die_with_the_host,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn queue(data_type: &str) -> Value {
    json!({
        "type": "serviceBusTrigger",
        "direction": "in",
        "name": "message",
        "queueName": "steps",
        "dataType": data_type,
    })
}

fn settings(timeout: &str, triggers: &[(&str, Value)]) -> HostSettings {
    let host_json = json!({
        "version": "2.0",
        "customHandler": { "description": { "defaultExecutablePath": "handler", "arguments": ["serve"] } },
        "functionTimeout": timeout,
        "extensions": { "serviceBus": { "maxConcurrentCalls": 2 } },
    });
    let functions = triggers
        .iter()
        .map(|(name, trigger)| ((*name).to_owned(), json!({ "bindings": [trigger] }).to_string()));
    let app = FunctionApp { host_json: host_json.to_string(), functions: functions.collect() };
    HostSettings::new(app, std::env::current_exe().unwrap())
}

fn usual() -> HostSettings {
    settings("00:05:00", &[("step", queue("binary"))])
}

async fn start_error(settings: HostSettings) -> HostError {
    Host::start(&Simulator::start(Settings::quick()).await.unwrap(), settings).await.unwrap_err()
}

async fn eventually(mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), wait).await.expect("the condition never came to hold");
}

fn is_alive(pid: u32) -> bool {
    test_kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap()).is_ok()
}

struct Rig {
    simulator: Simulator,
    host: Host,
}

impl Rig {
    async fn start(settings: HostSettings) -> Self {
        let simulator = Simulator::start(Settings::quick()).await.unwrap();
        Self { host: Host::start(&simulator, settings).await.unwrap(), simulator }
    }

    fn send(&self, id: &str, body: &str) {
        self.simulator
            .with_broker(|broker, now| broker.send(now, "steps", Message::new(body).with_id(id)))
            .unwrap();
    }

    /// The outcomes so far, once the queue is empty.
    async fn drained(&self) -> Vec<Outcome> {
        eventually(|| self.simulator.with_broker(|broker, _| broker.pending("steps")) == 0).await;
        self.host.invocations().into_iter().map(|invocation| invocation.outcome).collect()
    }

    /// The envelopes that handlers have received, once there are at least `count`.
    async fn envelopes(&self, count: usize) -> Vec<Value> {
        eventually(|| self.host.output().matches("] envelope ").count() >= count).await;
        let output = self.host.output();
        output
            .lines()
            .filter_map(|line| serde_json::from_str(line.split_once("] envelope ")?.1).ok())
            .collect()
    }
}

async fn a_binary_message_arrives_in_base64_with_quoted_metadata() {
    let rig = Rig::start(usual()).await;
    rig.send("job-7", r#"{"a":1}"#);
    assert_eq!(rig.drained().await, [Outcome::Succeeded]);
    let envelope = &rig.envelopes(1).await[0];
    assert_eq!(envelope["Data"]["message"], "eyJhIjoxfQ==");
    let metadata = &envelope["Metadata"];
    assert_eq!(metadata["MessageId"], "\"job-7\"");
    assert_eq!(metadata["DeliveryCount"], "1");
    assert_eq!(metadata["sys"]["MethodName"], "step");
    assert!(metadata["EnqueuedTimeUtc"].as_str().unwrap().parse::<jiff::Timestamp>().is_err());
    assert_eq!((metadata.get("a"), metadata.get("ContentType")), (None, None));
    assert!(rig.host.output().contains("all is well"));
}

async fn a_text_message_is_wrapped_twice_and_leaks_into_the_metadata() {
    let rig = Rig::start(settings("00:05:00", &[("step", queue("string"))])).await;
    rig.send("real", r#"{"messageId":"fake"}"#);
    let envelope = &rig.envelopes(1).await[0];
    assert_eq!(envelope["Data"]["message"], r#""{\"messageId\":\"fake\"}""#);
    assert_eq!(envelope["Metadata"]["MessageId"], "\"fake\"");
}

async fn a_message_that_keeps_failing_is_dead_lettered() {
    let rig = Rig::start(usual()).await;
    rig.send("fail", "");
    assert_eq!(rig.drained().await, vec![Outcome::Status(500); 10]);
    assert_eq!(rig.simulator.with_broker(|broker, now| broker.dead_letters(now, "steps")).len(), 1);
    assert!(!rig.host.output().contains("never read"));
}

async fn a_reply_that_is_not_an_object_fails_and_an_empty_one_times_out() {
    let rig = Rig::start(settings("00:00:03", &[("step", queue("binary"))])).await;
    let before = rig.host.pids();
    rig.send("text", "");
    assert_eq!(rig.drained().await, [Outcome::UnreadableReply, Outcome::Succeeded]);
    rig.send("empty", "");
    assert_eq!(rig.drained().await[2..], [Outcome::TimedOut, Outcome::Succeeded]);
    assert_ne!(rig.host.pids(), before);
}

async fn a_killed_handler_is_replaced_and_its_message_comes_again() {
    let rig = Rig::start(usual()).await;
    // More kills than the real host allows crashes.
    for round in 0..4 {
        rig.send(&format!("hang-{round}"), "");
        rig.envelopes(2 * round + 1).await;
        let pid = rig.host.kill_handler(0).await.unwrap();
        assert!(!is_alive(pid));
        assert_eq!(rig.drained().await[2 * round..], [Outcome::Disconnected, Outcome::Succeeded]);
    }
}

async fn a_crashed_handler_is_replaced() {
    let rig = Rig::start(usual()).await;
    rig.send("crash", "");
    assert_eq!(rig.drained().await.last(), Some(&Outcome::Succeeded));
    let invocations = rig.host.invocations();
    assert!(invocations[0].failed());
    assert_ne!(invocations[0].pid, rig.host.pids()[0]);
}

async fn a_handler_that_exits_cleanly_is_not_replaced() {
    let rig = Rig::start(HostSettings { handlers: 2, ..usual() }).await;
    assert!(rig.host.terminate_handler(0).await.unwrap().success());
    assert!(matches!(rig.host.ready().await, Err(HostError::Ended { handler: 0, .. })));
    rig.send("job", "");
    rig.drained().await;
    assert_eq!(rig.host.invocations().last().unwrap().handler, 1);
}

async fn a_handler_that_cannot_start_is_reported_with_its_output() {
    let error = start_error(HostSettings { env: vec![("CRASH_AT_START".into(), "1".into())], ..usual() })
        .await
        .to_string();
    assert!(error.contains("crashed 3 times"), "{error}");
    assert!(
        error.contains(r#"started with ["serve"]"#) && error.contains("ROLLSET_COSMOS_ENDPOINT"),
        "{error}"
    );
}

async fn variables_that_could_lead_to_real_azure_are_not_inherited() {
    const DANGEROUS: [&str; 3] = ["AZURE_SOME_SETTING", "ROLLSET_SOME_SETTING", "some_proxy"];
    if std::env::var_os("HARMLESS_SETTING").is_none() {
        // A process cannot safely change its own environment, so this test runs again in one that has them.
        let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
        again.arg("are_not_inherited").env("HARMLESS_SETTING", "1").envs(DANGEROUS.map(|name| (name, "1")));
        let report = String::from_utf8(again.output().await.unwrap().stdout).unwrap();
        return assert!(report.contains("1 passed"), "{report}");
    }
    let rig = Rig::start(usual()).await;
    eventually(|| rig.host.output().contains("HARMLESS_SETTING")).await;
    assert!(!DANGEROUS.iter().any(|name| rig.host.output().contains(name)));
}

async fn concurrency_is_limited_for_each_handler() {
    let rig = Rig::start(HostSettings { handlers: 2, ..usual() }).await;
    for n in 0..5 {
        rig.send(&format!("hang-{n}"), "");
    }
    rig.envelopes(4).await;
    let waiting = rig.simulator.with_broker(|broker, now| broker.receive(now, "steps"));
    assert_eq!(waiting.unwrap().message.id.unwrap(), "hang-4");
    assert_eq!(rig.host.output().matches("[handler 1] envelope").count(), 2);
}

async fn a_slow_invocation_keeps_its_lock() {
    let rig = Rig::start(usual()).await;
    rig.simulator.with_broker(|broker, _| broker.set_lock_duration(Duration::from_secs(4)));
    rig.send("slow", "");
    assert_eq!(rig.drained().await, [Outcome::Succeeded]);
    assert_eq!(rig.envelopes(1).await.len(), 1);
}

async fn timers_follow_their_schedule_and_events_arrive_as_objects() {
    let timer = json!({ "type": "timerTrigger", "direction": "in", "name": "timer", "schedule": "%OFTEN%" });
    let grid = json!({ "type": "eventGridTrigger", "direction": "in", "name": "event" });
    let env = vec![("OFTEN".into(), "* * * * * *".into())];
    let rig =
        Rig::start(HostSettings { env, ..settings("00:05:00", &[("sweep", timer), ("published", grid)]) })
            .await;
    let ticks = rig.envelopes(2).await;
    assert_eq!(ticks[0]["Data"]["timer"]["ScheduleStatus"], Value::Null);
    assert!(ticks[1]["Data"]["timer"]["ScheduleStatus"]["Last"].is_string());

    let event = json!({ "id": "e1", "data": { "status": "Succeeded" } });
    assert_eq!(rig.host.deliver_event("published", &event).await.unwrap(), Outcome::Succeeded);
    eventually(|| rig.host.output().contains("e1\"")).await;
    assert!(rig.envelopes(3).await.iter().any(|envelope| envelope["Data"]["event"] == event));
}

async fn bindings_that_the_real_host_refuses_are_refused() {
    for (key, value, problem) in
        [("name", "my_message", "binding name"), ("queueName", "nowhere", "no queue")]
    {
        let mut trigger = queue("binary");
        trigger[key] = value.into();
        let error = start_error(settings("00:05:00", &[("step", trigger)])).await.to_string();
        assert!(error.starts_with("step/function.json") && error.contains(problem), "{error}");
    }
}

async fn the_apps_own_files_start_and_its_handlers_die_with_the_host() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let app = FunctionApp::read(root.join("host.json"), root.join("handler/functions")).unwrap();
    let rig =
        Rig::start(HostSettings { app, timer_period: Some(Duration::from_millis(20)), ..usual() }).await;
    eventually(|| rig.host.invocations().iter().any(|invocation| invocation.function == "sweep")).await;
    let pid = rig.host.pids()[0];
    drop(rig);
    eventually(|| !is_alive(pid)).await;
}
