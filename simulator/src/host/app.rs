//! A Function App's `host.json` and `function.json` files, and what the host makes of them.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use croner::Cron;
use croner::parser::{CronParser, Seconds};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::HostError;
use crate::json;

/// The text of a Function App's configuration files.
#[derive(Clone, Debug)]
pub struct FunctionApp {
    /// `host.json`.
    pub host_json: String,
    /// Each function's `function.json`, by the name of its folder.
    pub functions: BTreeMap<String, String>,
}

impl FunctionApp {
    /// Reads a `host.json`, and the `function.json` of each folder in `functions` that has one.
    pub fn read(host_json: impl AsRef<Path>, functions: impl AsRef<Path>) -> io::Result<Self> {
        let mut app = Self { host_json: fs::read_to_string(host_json)?, functions: BTreeMap::new() };
        for folder in fs::read_dir(functions)? {
            let folder = folder?;
            let file = folder.path().join("function.json");
            if file.is_file() {
                let name = folder.file_name().to_string_lossy().into_owned();
                app.functions.insert(name, fs::read_to_string(file)?);
            }
        }
        Ok(app)
    }
}

/// What `host.json` says, with the host's defaults.
#[derive(Debug)]
pub(super) struct HostConfig {
    pub arguments: Vec<String>,
    pub function_timeout: Duration,
    pub max_concurrent_calls: usize,
    pub max_lock_renewal: Duration,
    pub auto_complete: bool,
    pub route_prefix: String,
    /// An HTTP request is to reach the handler as it is, and not in an invocation.
    pub forwards_http: bool,
}

impl HostConfig {
    pub fn parse(text: &str) -> Result<Self, HostError> {
        Self::read(text).map_err(|problem| HostError::Config { file: "host.json".into(), problem })
    }

    fn read(text: &str) -> Result<Self, String> {
        let host: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if host["version"] != "2.0" {
            return Err("version must be \"2.0\"".into());
        }
        if json::text(&host, "/customHandler/description/defaultExecutablePath").is_empty() {
            return Err("customHandler.description.defaultExecutablePath is missing".into());
        }
        let (handler, extensions) = (&host["customHandler"], &host["extensions"]);
        let bus = &extensions["serviceBus"];
        Ok(Self {
            arguments: member(&handler["description"], "arguments")?.unwrap_or_default(),
            function_timeout: time_span(&host["functionTimeout"], Duration::from_mins(30))?,
            max_concurrent_calls: member(bus, "maxConcurrentCalls")?.map_or(16, NonZeroU16::get).into(),
            max_lock_renewal: time_span(&bus["maxAutoLockRenewalDuration"], Duration::from_mins(5))?,
            auto_complete: bus["autoCompleteMessages"] != false,
            route_prefix: extensions["http"]["routePrefix"].as_str().unwrap_or("api").to_owned(),
            forwards_http: handler["enableForwardingHttpRequest"] == true
                || handler["enableProxyingHttpRequest"] == true,
        })
    }
}

/// Reads an optional member, and names it if it has the wrong type.
fn member<T: DeserializeOwned>(object: &Value, name: &str) -> Result<Option<T>, String> {
    Option::deserialize(&object[name]).map_err(|error| format!("{name}: {error}"))
}

/// Reads .NET's `hh:mm:ss`.
fn time_span(value: &Value, default: Duration) -> Result<Duration, String> {
    if value.is_null() {
        return Ok(default);
    }
    let time = value.as_str().and_then(|text| text.parse::<jiff::civil::Time>().ok());
    let time = time.ok_or_else(|| format!("{value} is not a time span such as \"00:05:00\""))?;
    Ok(time.duration_since(jiff::civil::Time::midnight()).unsigned_abs())
}

#[derive(Debug)]
pub(super) struct Function {
    pub name: String,
    /// The trigger binding's name, which is its key in `Data`.
    pub binding: String,
    pub trigger: Trigger,
}

#[derive(Clone, Debug)]
pub(super) enum Trigger {
    Queue(QueueTrigger),
    Timer(Box<TimerTrigger>),
    EventGrid,
    Http(HttpTrigger),
}

#[derive(Clone, Debug)]
pub(super) struct QueueTrigger {
    pub name: String,
    pub data_type: DataType,
}

#[derive(Clone, Debug)]
pub(super) struct TimerTrigger {
    pub schedule: Cron,
    pub run_on_startup: bool,
}

#[derive(Clone, Debug)]
pub(super) struct HttpTrigger {
    pub route: String,
    /// With none, it takes any.
    pub methods: Vec<String>,
    pub is_anonymous: bool,
    /// The binding that carries the reply.
    pub output: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub(super) enum DataType {
    #[default]
    String,
    Binary,
}

impl Function {
    /// `settings` fills in `%NAME%` expressions.
    pub fn parse(name: &str, text: &str, settings: &[(String, String)]) -> Result<Self, HostError> {
        Self::read(name, text, settings)
            .map_err(|problem| HostError::Config { file: format!("{name}/function.json"), problem })
    }

    fn read(name: &str, text: &str, settings: &[(String, String)]) -> Result<Self, String> {
        if !is_name(name, "_-") || name.len() > 128 || name.eq_ignore_ascii_case("host") {
            return Err(format!("'{name}' is not a valid function name"));
        }
        let function: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let bindings = json::items(&function, "/bindings");
        let mut names = bindings.iter().map(|binding| json::text(binding, "/name"));
        if let Some(bad) = names.find(|name| !is_name(name, "") && *name != "$return") {
            return Err(format!("'{bad}' is not a valid binding name"));
        }
        let triggers: Vec<_> =
            bindings.iter().filter(|binding| json::text(binding, "/type").ends_with("Trigger")).collect();
        let [binding] = triggers[..] else { return Err("a function has exactly one trigger".into()) };
        if binding["direction"] != "in" {
            return Err("a trigger's direction is \"in\"".into());
        }
        let setting = |pointer| expand(json::text(binding, pointer), settings);
        let is_grouped = binding["cardinality"] == "many" || binding["isSessionsEnabled"] == true;
        let http_output = bindings.iter().find(|other| other["type"] == "http");
        let trigger = match json::text(binding, "/type") {
            "serviceBusTrigger" if is_grouped => return Err("batches and sessions are not simulated".into()),
            "serviceBusTrigger" => {
                let data_type = member(binding, "dataType")?.unwrap_or_default();
                Trigger::Queue(QueueTrigger { name: setting("/queueName")?, data_type })
            }
            "timerTrigger" => {
                let parser = CronParser::builder().seconds(Seconds::Optional).dom_and_dow(true).build();
                let schedule =
                    parser.parse(&setting("/schedule")?).map_err(|error| format!("schedule: {error}"))?;
                let run_on_startup = binding["runOnStartup"] == true;
                Trigger::Timer(Box::new(TimerTrigger { schedule, run_on_startup }))
            }
            "eventGridTrigger" => Trigger::EventGrid,
            "httpTrigger" => Trigger::Http(HttpTrigger {
                route: binding["route"].as_str().unwrap_or(name).to_owned(),
                methods: member(binding, "methods")?.unwrap_or_default(),
                is_anonymous: json::text(binding, "/authLevel").eq_ignore_ascii_case("anonymous"),
                output: http_output.map(|output| json::text(output, "/name").to_owned()),
            }),
            other => return Err(format!("{other} is not simulated")),
        };
        Ok(Self { name: name.to_owned(), binding: json::text(binding, "/name").to_owned(), trigger })
    }
}

fn is_name(name: &str, punctuation: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn expand(value: &str, settings: &[(String, String)]) -> Result<String, String> {
    let Some(name) = value.strip_prefix('%').and_then(|rest| rest.strip_suffix('%')) else {
        return Ok(value.to_owned());
    };
    let found = settings.iter().rfind(|(key, _)| key == name);
    found.map(|(_, value)| value.clone()).ok_or_else(|| format!("the setting {name} is not defined"))
}
