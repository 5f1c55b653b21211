//! Compiles the Bicep and works out what a deployment of it would create, with a stand-in for each value that
//! only Azure can supply.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::common::{SUBSCRIPTION, assert_no_way_out, items, text};
use crate::expression::{self, Expression};
use crate::{read_json, source};

pub static MAIN: LazyLock<Value> = LazyLock::new(|| compile("infra/main.bicep"));
pub static EVENTS: LazyLock<Value> = LazyLock::new(|| compile("infra/events.bicep"));

static STORE: LazyLock<Value> = LazyLock::new(|| compile("infra/store.bicep"));

pub const CLIENT_ID: &str = "11111111-1111-1111-1111-111111111111";
const MODULE: &str = "Microsoft.Resources/deployments";

/// A misspelt property is only a warning, as is each finding of the linter, so any word from the compiler fails.
fn compile(file: &str) -> Value {
    assert_no_way_out();
    let prefix =
        std::env::var_os("ROLLSET_BICEP_PREFIX").expect("ROLLSET_BICEP_PREFIX must name Bicep's environment");
    let (prefix, home) = (std::path::absolute(prefix).unwrap(), tempfile::tempdir().unwrap());
    let output = Command::new(prefix.join("bin/bicep"))
        .args(["build", "--no-restore", "--stdout"])
        .arg(source(file))
        .env_clear()
        .envs([("HOME", home.path()), ("CONDA_PREFIX", &prefix), ("DOTNET_ROOT", &prefix.join("lib/dotnet"))])
        .envs([("DOTNET_ROLL_FORWARD", "Major"), ("DOTNET_CLI_TELEMETRY_OPTOUT", "1")])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{file}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Where the services that a deployment makes are to be found.
#[derive(Clone, Copy)]
pub struct Cloud<'a> {
    pub arm: &'a str,
    pub cosmos: &'a str,
    pub service_bus: &'a str,
}

pub const PUBLIC: Cloud = Cloud {
    arm: "https://management.azure.com/",
    cosmos: "https://account.documents.azure.com:443/",
    service_bus: "https://namespace.servicebus.windows.net:443/",
};

pub struct Deployment {
    /// By id, each with its `id` and its `home`: the group or subscription that it was deployed to.
    pub resources: BTreeMap<String, Value>,
    pub outputs: Value,
}

impl Deployment {
    /// Deploys both templates to the group `rollset`, with the example's parameters and then `more`.
    pub fn new(cloud: Cloud<'_>, more: &Value) -> Self {
        let mut given = read_json(source("infra/example.parameters.json"))["parameters"].take();
        given["clientId"] = json!({ "value": CLIENT_ID });
        for (name, value) in more.as_object().unwrap() {
            given[name] = json!({ "value": value });
        }
        let (home, mut resources) =
            (format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/rollset"), BTreeMap::new());
        let outputs = deploy(&MAIN, &given, &home, cloud, &mut resources);
        deploy(&EVENTS, &json!({ "rollset": outputs["events"] }), &home, cloud, &mut resources);
        Self { resources, outputs }
    }

    /// Deploys the template for the store alone.
    pub fn of_store(writers: &[&str], readers: &[&str]) -> Self {
        let given = json!({ "writers": { "value": writers }, "readers": { "value": readers } });
        let (home, mut resources) = (home_of(SUBSCRIPTION, Some("rollset")), BTreeMap::new());
        let outputs = deploy(&STORE, &given, &home, PUBLIC, &mut resources);
        Self { resources, outputs }
    }

    /// The resources whose type ends so.
    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.resources.values().filter(|resource| text(&resource["type"]).ends_with(kind)).collect()
    }

    #[track_caller]
    pub fn one(&self, kind: &str) -> &Value {
        let [only] = self.all(kind)[..] else { panic!("there is not exactly one {kind}") };
        only
    }

    pub fn settings(&self) -> BTreeMap<String, String> {
        let settings = items(&self.one("Web/sites")["properties"]["siteConfig"]["appSettings"]).iter();
        settings.map(|it| (text(&it["name"]).to_owned(), text(&it["value"]).to_owned())).collect()
    }
}

/// Creates each resource once all that it depends on exists, and returns the outputs.
fn deploy(
    template: &Value,
    given: &Value,
    home: &str,
    cloud: Cloud<'_>,
    made: &mut BTreeMap<String, Value>,
) -> Value {
    for name in given.as_object().unwrap().keys() {
        assert!(template["parameters"].get(name).is_some(), "there is no parameter {name}");
    }
    let mut waiting: Vec<_> = items(&template["resources"]).iter().collect();
    let mut loops = Vec::new();
    while !waiting.is_empty() {
        let top = Scope { template, given, home, cloud, made, index: 0, bound: Vec::new() };
        let is_there = |need: &Value| loops.contains(need) || made.contains_key(text(need));
        let copies = |resource: &Value| top.resolve(&resource["copy"]["count"]).as_u64().unwrap_or(1);
        let each = |resource| (0..copies(resource)).map(|index| Scope { index, ..top.clone() });
        let is_ready = |resource| {
            each(resource).all(|scope| {
                scope.resolve(&resource["dependsOn"]).as_array().into_iter().flatten().all(is_there)
            })
        };
        let next = waiting.iter().position(|resource| is_ready(resource));
        let resource =
            waiting.remove(next.unwrap_or_else(|| panic!("{:#} can never be deployed", waiting[0])));
        let wanted = each(resource).filter(|scope| scope.resolve(&resource["condition"]) != false);
        let wanted: Vec<_> = wanted.map(|scope| scope.place(resource)).collect();
        for mut resource in wanted {
            if resource["type"] == MODULE {
                let Value::Object(module) = resource["properties"].take() else { panic!("{resource}") };
                let outputs =
                    deploy(&module["template"], &module["parameters"], text(&resource["home"]), cloud, made);
                resource["properties"] = json!({ "outputs": outputs });
            }
            let id = text(&resource["id"]).to_owned();
            assert!(made.insert(id.clone(), resource).is_none(), "{id} is deployed twice");
        }
        loops.push(resource["copy"]["name"].clone());
    }
    Scope { template, given, home, cloud, made, index: 0, bound: Vec::new() }.resolve(&template["outputs"])
}

/// What an expression can see.
#[derive(Clone)]
struct Scope<'a> {
    template: &'a Value,
    given: &'a Value,
    home: &'a str,
    cloud: Cloud<'a>,
    made: &'a BTreeMap<String, Value>,
    index: u64,
    bound: Vec<(Value, Value)>,
}

fn home_of(subscription: &str, group: Option<&str>) -> String {
    format!(
        "/subscriptions/{subscription}{}",
        group.map(|name| format!("/resourceGroups/{name}")).unwrap_or_default()
    )
}

fn id_of<'a>(home: &str, kind: &'a str, names: impl IntoIterator<Item = &'a str>) -> String {
    let (provider, kinds) = kind.split_once('/').unwrap();
    let path: Vec<_> = kinds.split('/').zip(names).flat_map(<[_; 2]>::from).collect();
    format!("{home}/providers/{provider}/{}", path.join("/"))
}

impl Scope<'_> {
    fn subscription(&self) -> &str {
        self.home.split('/').nth(2).unwrap()
    }

    /// A resource with its values worked out, but for those of a module's own template.
    fn place(&self, resource: &Value) -> Value {
        let mut resource = resource.clone();
        let template = resource.pointer_mut("/properties/template").map(Value::take);
        let mut resource = self.resolve(&resource);
        if let Some(template) = template {
            resource["properties"]["template"] = template;
        }
        let home = resource["subscriptionId"].as_str().map_or_else(
            || self.home.to_owned(),
            |subscription| home_of(subscription, resource["resourceGroup"].as_str()),
        );
        resource["id"] = json!(id_of(&home, text(&resource["type"]), text(&resource["name"]).split('/')));
        resource["home"] = json!(home);
        resource
    }

    fn resolve(&self, value: &Value) -> Value {
        match value {
            Value::String(string) => {
                expression::parse(string).map_or_else(|| value.clone(), |it| self.evaluate(&it))
            }
            Value::Array(list) => list.iter().map(|item| self.resolve(item)).collect(),
            Value::Object(object) => {
                let entry = |(key, value): (&String, _)| {
                    (text(&self.resolve(&json!(key))).to_owned(), self.resolve(value))
                };
                object.iter().map(entry).collect()
            }
            other => other.clone(),
        }
    }

    fn evaluate(&self, expression: &Expression) -> Value {
        match expression {
            Expression::Literal(value) => value.clone(),
            Expression::Member(value, key) => {
                let (value, key) = (self.evaluate(value), self.evaluate(key));
                expression::member(&value, &key).unwrap_or_else(|| panic!("{value} has no {key}")).clone()
            }
            Expression::Call(function, arguments) => match (function.as_str(), &arguments[..]) {
                ("if", [test, yes, no]) => self.evaluate(if self.evaluate(test) == true { yes } else { no }),
                ("map" | "filter", [list, Expression::Call(_, lambda)]) => {
                    let apply = |item: &Value| {
                        let mut inner = self.clone();
                        inner.bound.push((self.evaluate(&lambda[0]), item.clone()));
                        let result = inner.evaluate(&lambda[1]);
                        if function == "map" { Some(result) } else { (result == true).then(|| item.clone()) }
                    };
                    items(&self.evaluate(list)).iter().filter_map(apply).collect()
                }
                _ => self.call(function, &arguments.iter().map(|it| self.evaluate(it)).collect::<Vec<_>>()),
            },
        }
    }

    fn call(&self, function: &str, arguments: &[Value]) -> Value {
        match (function, arguments) {
            ("parameters", [Value::String(name)]) => self.given.get(name).map_or_else(
                || self.resolve(self.template["parameters"][name].get("defaultValue").expect(name)),
                |given| given["value"].clone(),
            ),
            ("variables", [name]) => self.resolve(&self.template["variables"][text(name)]),
            ("lambdaVariables", [name]) => self.bound.iter().rfind(|it| it.0 == *name).unwrap().1.clone(),
            ("copyIndex", []) => json!(self.index),
            ("tenant", []) => json!({ "tenantId": "tenant" }),
            ("subscription", []) => json!({ "id": home_of(self.subscription(), None) }),
            ("resourceGroup", []) => json!({ "id": self.home, "location": "westeurope" }),
            ("environment", []) => json!({
                "resourceManager": self.cloud.arm,
                "suffixes": { "keyvaultDns": ".vault.azure.net", "storage": "storage.test" },
                "authentication": { "loginEndpoint": "https://login.microsoftonline.com/" },
            }),
            ("resourceId" | "subscriptionResourceId" | "extensionResourceId", _) => {
                let words: Vec<_> = arguments.iter().map(text).collect();
                let at = words.iter().position(|word| word.starts_with("Microsoft.")).unwrap();
                let home = match (function, &words[..at]) {
                    ("resourceId", []) => self.home.to_owned(),
                    ("resourceId", [subscription, group]) => home_of(subscription, Some(group)),
                    ("subscriptionResourceId", []) => home_of(self.subscription(), None),
                    ("extensionResourceId", [parent]) => (*parent).to_owned(),
                    _ => panic!("{function}{words:?} is not modelled"),
                };
                json!(id_of(&home, words[at], words[at + 1..].iter().copied()))
            }
            ("reference", [id, ..]) => self.as_created(&self.made[text(id)]),
            _ => expression::call(function, arguments),
        }
    }

    /// The properties that Azure adds.
    fn as_created(&self, resource: &Value) -> Value {
        let name = text(&resource["name"]);
        match text(&resource["type"]).rsplit('/').next().unwrap() {
            "deployments" => resource["properties"].clone(),
            "userAssignedIdentities" => json!({ "principalId": "app", "clientId": "the-apps-client-id" }),
            "systemTopics" => json!({ "identity": { "principalId": "topic" } }),
            "databaseAccounts" => json!({ "documentEndpoint": self.cloud.cosmos }),
            "namespaces" => json!({ "serviceBusEndpoint": self.cloud.service_bus }),
            "storageAccounts" => {
                json!({ "primaryEndpoints": { "blob": format!("https://{name}.blob.core.windows.net/") } })
            }
            "components" => json!({ "ConnectionString": "InstrumentationKey=only-an-address" }),
            "sites" => json!({ "defaultHostName": format!("{name}.azurewebsites.net") }),
            other => panic!("{other} is not modelled"),
        }
    }
}
