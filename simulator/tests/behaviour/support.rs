//! A client of the core on virtual time, and the bodies that it sends.

use jiff::{SignedDuration, Timestamp};
use rollset_simulator::{
    Audience, Azure, CallKind, Fault, InstanceTruth, Intervention, Reply, Request, Response, SetTruth,
    Settings,
};
use serde_json::{Value, json};

pub const GROUP: &str = "/subscriptions/s1/resourceGroups/prod";
pub const SET: &str =
    "/subscriptions/s1/resourceGroups/prod/providers/Microsoft.Compute/virtualMachineScaleSets/web";

pub fn uniform(capacity: usize) -> Value {
    json!({
        "location": "West Europe",
        "sku": { "name": "Standard_D2s_v5", "capacity": capacity },
        "properties": {
            "overprovision": false,
            "virtualMachineProfile": {
                "osProfile": {
                    "computerNamePrefix": "web",
                    "adminUsername": "azureuser",
                    "adminPassword": "first-password",
                    "customData": "b25l",
                },
                "storageProfile": {
                    "imageReference": { "publisher": "Contoso", "offer": "web", "sku": "lts", "version": "1.0.0" },
                },
                "networkProfile": { "networkInterfaceConfigurations": [{
                    "name": "nic",
                    "properties": { "ipConfigurations": [{
                        "name": "ip",
                        "properties": { "subnet": {
                            "id": format!("{GROUP}/providers/Microsoft.Network/virtualNetworks/net/subnets/web"),
                        } },
                    }] },
                }] },
            },
        },
    })
}

pub fn flexible(capacity: usize) -> Value {
    let mut body = uniform(capacity);
    body["properties"]["orchestrationMode"] = "Flexible".into();
    body["properties"]["platformFaultDomainCount"] = 1.into();
    body
}

pub fn profile(body: &mut Value) -> &mut Value {
    &mut body["properties"]["virtualMachineProfile"]
}

/// Adds the Application Health extension: version 1.0 for binary states, 2.0 for rich ones.
pub fn with_health(mut body: Value, version: &str) -> Value {
    profile(&mut body)["extensionProfile"]["extensions"] = json!([{
        "name": "health",
        "properties": {
            "publisher": "Microsoft.ManagedServices",
            "type": "ApplicationHealthLinux",
            "typeHandlerVersion": version,
            "protectedSettings": { "key": "extension-secret" },
        },
    }]);
    body
}

pub fn image_patch(version: &str) -> Value {
    json!({
        "properties": { "virtualMachineProfile": { "storageProfile": { "imageReference": { "version": version } } } },
    })
}

/// Changes the custom data from "one" to "two".
pub fn custom_data_patch() -> Value {
    json!({ "properties": { "virtualMachineProfile": { "osProfile": { "customData": "dHdv" } } } })
}

/// The status and the error code.
pub fn refusal(response: &Response) -> (u16, String) {
    (response.status, response.json()["error"]["code"].as_str().unwrap_or_default().to_owned())
}

pub struct Rig {
    pub azure: Azure,
    pub now: Timestamp,
    pub token: String,
}

impl Rig {
    pub fn new(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::recorded();
        // So that one call gives an instance a new image.
        settings.unconfirmed.upgrade_swaps_disk = true;
        adjust(&mut settings);
        let (mut azure, now) = (Azure::new(settings), "2026-03-01T08:00:00Z".parse().unwrap());
        Self { token: azure.issue_token(now, Audience::Arm).secret, azure, now }
    }

    /// A rig in which the set has been created and is serving.
    pub fn with(body: &Value, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut rig = Self::new(adjust);
        let created = rig.put(body);
        assert_eq!(created.status, 201, "{}", created.json());
        rig.settle();
        rig.azure.reset_peak(rig.now);
        rig
    }

    pub fn of(body: &Value) -> Self {
        Self::with(body, |_| {})
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        let separator = if path.contains('?') { '&' } else { '?' };
        Request::new(method, format!("http://localhost{path}{separator}api-version=2025-04-01"))
            .with_bearer(&self.token)
    }

    pub fn try_send(&mut self, request: &Request) -> Reply {
        self.azure.handle(self.now, request)
    }

    pub fn send(&mut self, request: &Request) -> Response {
        self.try_send(request).into_response().unwrap()
    }

    pub fn call(&mut self, method: &str, suffix: &str) -> Response {
        self.send(&self.request(method, &format!("{SET}{suffix}")))
    }

    pub fn get(&mut self, suffix: &str) -> Value {
        self.call("GET", suffix).json()
    }

    pub fn put(&mut self, body: &Value) -> Response {
        self.send(&self.request("PUT", SET).with_json(body))
    }

    pub fn patch(&mut self, body: &Value) -> Response {
        self.send(&self.request("PATCH", SET).with_json(body))
    }

    pub fn action(&self, action: &str, ids: &[&str]) -> Request {
        self.request("POST", &format!("{SET}/{action}")).with_json(&json!({ "instanceIds": ids }))
    }

    pub fn post(&mut self, action: &str, ids: &[&str]) -> Response {
        self.send(&self.action(action, ids))
    }

    /// Posts an action, lets it finish, and returns its operation.
    pub fn run(&mut self, action: &str, ids: &[&str]) -> Value {
        let accepted = self.post(action, ids);
        self.outcome(&accepted)
    }

    pub fn follow(&mut self, url: &str) -> Response {
        self.send(&Request::new("GET", url).with_bearer(&self.token))
    }

    pub fn poll(&mut self, accepted: &Response) -> Response {
        self.follow(accepted.header("azure-asyncoperation").unwrap())
    }

    pub fn outcome(&mut self, accepted: &Response) -> Value {
        self.settle();
        self.poll(accepted).json()
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    /// Moves to Azure's next event.
    pub fn step(&mut self) {
        self.now = self.azure.next_event_at().unwrap().max(self.now);
        self.azure.advance(self.now);
    }

    /// Lets Azure finish everything, and applications warm up.
    pub fn settle(&mut self) {
        while self.azure.next_event_at().is_some() {
            self.step();
        }
        self.wait(60);
    }

    pub fn truth(&mut self) -> SetTruth {
        self.azure.truth(self.now, SET).unwrap()
    }

    pub fn each<T>(&mut self, field: impl Fn(InstanceTruth) -> T) -> Vec<T> {
        self.truth().instances.into_iter().map(field).collect()
    }

    pub fn versions(&mut self) -> Vec<String> {
        self.each(|instance| instance.exact_version.unwrap())
    }

    /// Makes an intervention, given as JSON less its `set`.
    pub fn external_change(&mut self, mut intervention: Value) {
        intervention["set"] = SET.into();
        self.intervene(serde_json::from_value(intervention).unwrap());
    }

    pub fn intervene(&mut self, intervention: Intervention) {
        self.azure.intervene(self.now, intervention).unwrap();
    }

    pub fn publish(&mut self, version: &str) {
        self.intervene(Intervention::PublishImage {
            image: "contoso:web:lts".into(),
            version: version.into(),
        });
    }

    pub fn arm(&mut self, kind: CallKind, fault: Fault) {
        self.azure.arm_fault(kind, 1, fault).unwrap();
    }
}
