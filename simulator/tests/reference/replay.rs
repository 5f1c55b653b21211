//! Sends recorded requests to the simulator, translating the ids that Azure chose into its own.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use rollset_simulator::{
    Audience, Azure, CallKind, Intervention, Power, Replica, Request, ResourceKind, Response, Settings,
};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

#[derive(Deserialize)]
pub struct Exchange {
    pub method: String,
    pub url: Url,
    pub request_body: Value,
    pub status: u16,
    pub response_headers: BTreeMap<String, String>,
    pub response_body: Value,
}

impl Exchange {
    pub fn set_id(&self) -> String {
        self.url.path().split('/').take(9).collect::<Vec<_>>().join("/")
    }

    pub fn kind(&self) -> CallKind {
        CallKind::of(&Request::new(&self.method, self.url.as_str()))
    }
}

pub struct Replay {
    azure: Azure,
    pub now: Timestamp,
    /// The headers of the simulator's reply, by the path of the recorded operation.
    operations: BTreeMap<String, Response>,
}

impl Replay {
    pub fn new() -> Self {
        let mut settings = Settings::recorded();
        // Some recordings are older than the retirement.
        settings.standalone.basic_public_ips_retired = false;
        Self { azure: Azure::new(settings), now: Timestamp::UNIX_EPOCH, operations: BTreeMap::new() }
    }

    pub fn call(&mut self, method: &str, url: &str, body: &Value) -> Response {
        let request =
            Request::new(method, url).with_bearer(&self.azure.issue_token(self.now, Audience::Arm).secret);
        let request = if body.is_null() { request } else { request.with_json(body) };
        self.azure.handle(self.now, &request).into_response().unwrap()
    }

    pub fn intervene(&mut self, intervention: Value) {
        self.azure.intervene(self.now, serde_json::from_value(intervention).unwrap()).unwrap();
    }

    pub fn settle(&mut self) {
        self.now += SignedDuration::from_hours(1);
    }

    pub fn put(&mut self, path: &str, body: &Value) -> Response {
        let response = self.call("PUT", &format!("http://localhost{path}?api-version=2024-11-01"), body);
        self.settle();
        response
    }

    /// The simulator's response, unless the exchange is about something that it does not model.
    pub fn send(&mut self, recorded: &Exchange) -> Option<Response> {
        self.deploy_template(recorded);
        self.publish_version(recorded);
        self.imitate_outside_causes(recorded);
        match recorded.kind() {
            // Simulated resource groups are never deleted.
            _ if recorded.response_body["error"]["code"] == "ResourceGroupNotFound" => None,
            CallKind::Unknown | CallKind::ListVms | CallKind::ReimageVm => None,
            CallKind::GetGroup
            | CallKind::Get(_)
            | CallKind::List(_)
            | CallKind::Put(_)
            | CallKind::Patch(_)
            | CallKind::Delete(_)
            | CallKind::StopVm
            | CallKind::StartVm => self.on_standalone(recorded),
            CallKind::GetVm if recorded.response_body["properties"]["virtualMachineScaleSet"].is_null() => {
                self.on_standalone(recorded)
            }
            CallKind::Poll => self.poll(recorded),
            CallKind::ListSets | CallKind::ListImageVersions | CallKind::GetImageVersion => {
                Some(self.call("GET", recorded.url.as_str(), &Value::Null))
            }
            CallKind::GetVm => {
                let set = recorded.response_body["properties"]["virtualMachineScaleSet"]["id"].as_str()?;
                let name = self.azure.truth(self.now, set)?.instances.first()?.instance_id.clone();
                Some(self.call("GET", &with_segment(&recorded.url, 8, &name), &Value::Null))
            }
            kind => self.on_set(recorded, kind),
        }
    }

    /// The Azure CLI creates resources through a template, which the simulator does not read.
    fn deploy_template(&mut self, recorded: &Exchange) {
        let resources = recorded.request_body["properties"]["template"]["resources"].as_array();
        // The templates' storage accounts are in the schema of 2015.
        let kinds = ResourceKind::ALL.into_iter().filter(|kind| *kind != ResourceKind::StorageAccount);
        let types: Vec<_> =
            kinds.map(ResourceKind::arm_type).chain(["Microsoft.Compute/virtualMachineScaleSets"]).collect();
        let modelled = resources
            .into_iter()
            .flatten()
            .filter(|resource| types.iter().any(|known| resource["type"] == *known));
        for resource in modelled.filter(|_| recorded.method == "PUT") {
            let group: Vec<_> = recorded.url.path().split('/').take(5).collect();
            let path = format!(
                "{}/providers/{}/{}",
                group.join("/"),
                resource["type"].as_str().unwrap(),
                resource["name"].as_str().unwrap()
            );
            let mut body = resource.clone();
            body.as_object_mut()
                .unwrap()
                .retain(|key, _| !["apiVersion", "dependsOn"].contains(&key.as_str()));
            let created = self.put(&path, &body);
            assert!(created.status < 300, "{path}: {}", created.json());
        }
    }

    /// Galleries are written by interventions, not through ARM.
    fn publish_version(&mut self, recorded: &Exchange) {
        let path = recorded.url.path().split_once("/versions/").filter(|_| recorded.method == "PUT");
        let Some((image, version)) = path else { return };
        let profile = &recorded.request_body["properties"]["publishingProfile"];
        let targets = profile["targetRegions"].as_array().unwrap();
        let regions = targets.iter().map(|target| Replica::after(target["name"].as_str().unwrap(), 480.0));
        let publication = Intervention::PublishVersion {
            image: image.into(),
            version: version.into(),
            exclude_from_latest: profile["excludeFromLatest"] == true,
            regions: regions.collect(),
        };
        // A real definition starts empty, and a simulated one with 1.0.0.
        let emptying = Intervention::DeleteVersion { image: image.into(), version: "1.0.0".into() };
        self.azure.intervene(self.now, emptying).unwrap();
        self.azure.intervene(self.now, publication).unwrap();
        self.settle();
    }

    /// Brings about what the recording shows happening for reasons that the simulator cannot know.
    fn imitate_outside_causes(&mut self, recorded: &Exchange) {
        let error = &recorded.response_body["error"];
        let intervention = if error["code"] == "VMExtensionProvisioningError" {
            let extension = error["message"].as_str().unwrap().split('\'').nth(1).unwrap();
            Intervention::BreakExtension { containing: extension.to_owned() }
        } else if recorded.status == 204 && recorded.url.path().ends_with("/simulateEviction") {
            let set = recorded.set_id();
            let mut truth = self.azure.truth(self.now, &set).unwrap();
            let instance = truth.instances.remove(0).instance_id;
            if truth.model["properties"]["virtualMachineProfile"]["evictionPolicy"] == "Delete" {
                Intervention::Autoscale { set, capacity: 0 }
            } else {
                Intervention::SetPower { set, instance, power: Power::Deallocated }
            }
        } else {
            return;
        };
        self.azure.intervene(self.now, intervention).unwrap();
        self.settle();
    }

    fn on_standalone(&mut self, recorded: &Exchange) -> Option<Response> {
        let kind = recorded.kind();
        let names_one = recorded.url.path().split('/').count() > 8;
        let known = self.azure.standalone(self.now).resource(&recorded.set_id()).is_some();
        if names_one && !known && !matches!(kind, CallKind::Put(_)) && recorded.status != 404 {
            return None;
        }
        // The recorded 429 waits for a subnet, and subnets are not modelled.
        if recorded.status == 429 {
            return None;
        }
        self.azure.settings_mut().standalone.new_nic_has_operation =
            recorded.response_headers.contains_key("azure-asyncoperation");
        Some(self.forward(recorded, recorded.url.as_str(), &recorded.request_body))
    }

    fn on_set(&mut self, recorded: &Exchange, kind: CallKind) -> Option<Response> {
        let truth = self.azure.truth(self.now, &recorded.set_id());
        // Excerpts start in the middle, with a set that was never seen being created.
        if truth.is_none() && kind != CallKind::PutSet && recorded.status != 404 {
            return None;
        }
        let ids: Vec<_> = truth
            .into_iter()
            .flat_map(|truth| truth.instances)
            .map(|instance| instance.instance_id)
            .collect();
        let mut url = recorded.url.to_string();
        if recorded.url.path().split('/').nth(10).is_some_and(|id| id.parse::<u32>().is_ok()) {
            url = with_segment(&recorded.url, 10, ids.first().map_or("0", String::as_str));
        }
        let mut body = recorded.request_body.clone();
        let named = body.get_mut("instanceIds").and_then(Value::as_array_mut);
        for (named, own) in named.into_iter().flatten().filter(|id| *id != "*").zip(ids.iter().cycle()) {
            *named = own.as_str().into();
        }
        Some(self.forward(recorded, &url, &body))
    }

    /// Sends a call, and remembers its operation under the recorded one's name.
    pub fn forward(&mut self, recorded: &Exchange, url: &str, body: &Value) -> Response {
        let response = self.call(&recorded.method, url, body);
        for url in ["azure-asyncoperation", "location"]
            .iter()
            .filter_map(|name| recorded.response_headers.get(*name))
        {
            self.operations.insert(Url::parse(url).unwrap().path().to_owned(), response.clone());
        }
        response
    }

    fn poll(&mut self, recorded: &Exchange) -> Option<Response> {
        let by_location = recorded.url.query_pairs().any(|(name, _)| name == "monitor")
            || recorded.url.path().contains("/operationResults/");
        let header = if by_location { "location" } else { "azure-asyncoperation" };
        let url = self.operations.get(recorded.url.path())?.header(header)?.to_owned();
        if recorded.status != 202 && recorded.response_body["status"] != "InProgress" {
            self.settle();
        }
        Some(self.call("GET", &url, &Value::Null))
    }
}

fn with_segment(url: &Url, index: usize, segment: &str) -> String {
    let mut segments: Vec<_> = url.path().split('/').collect();
    segments[index] = segment;
    format!("http://localhost{}?{}", segments.join("/"), url.query().unwrap_or_default())
}
