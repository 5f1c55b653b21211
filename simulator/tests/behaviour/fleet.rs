//! Guests of each kind that are in backend pools and have boot diagnostics.

use rollset_simulator::{CheckTruth, Response, Settings};
use serde_json::{Value, json};

use crate::support::{GROUP, Rig, SET, flexible, image_patch, profile, uniform};

pub const BALANCER: &str =
    "/subscriptions/s1/resourceGroups/prod/providers/Microsoft.Network/loadBalancers/lb";
pub const GATEWAY: &str =
    "/subscriptions/s1/resourceGroups/prod/providers/Microsoft.Network/applicationGateways/gw";
pub const OLD: &str = "Contoso:web:lts:1.0.0";
pub const NEW: &str = "Contoso:web:lts:2.0.0";

pub fn equipped(mut body: Value) -> Value {
    let profile = profile(&mut body);
    profile["diagnosticsProfile"] = json!({ "bootDiagnostics": { "enabled": true } });
    let nic = &mut profile["networkProfile"]["networkInterfaceConfigurations"][0];
    let ip = &mut nic["properties"]["ipConfigurations"][0]["properties"];
    ip["loadBalancerBackendAddressPools"] = json!([{ "id": format!("{BALANCER}/backendAddressPools/web") }]);
    ip["applicationGatewayBackendAddressPools"] =
        json!([{ "id": format!("{GATEWAY}/backendAddressPools/web") }]);
    body
}

/// A rig with one guest, and its ARM id: a Uniform instance, a Flexible set's VM and a standalone VM.
pub fn one_of_each() -> [(Rig, String); 3] {
    let mut standalone = Rig::new(|_| {});
    standalone.add_vm();
    [Rig::of(&equipped(uniform(1))), Rig::of(&equipped(flexible(1))), standalone].map(|mut rig| {
        rig.wait(3600);
        let id = rig.checks().guests.remove(0).id;
        (rig, id)
    })
}

impl Rig {
    /// A Uniform set that booted an hour ago, at the start of a minute.
    pub fn fleet(capacity: usize, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut rig = Self::with(&equipped(uniform(capacity)), adjust);
        rig.now = "2026-03-01T09:00:00Z".parse().unwrap();
        rig
    }

    pub fn add_vm(&mut self) {
        let mut properties = profile(&mut equipped(uniform(1))).take();
        let nic = format!("{GROUP}/providers/Microsoft.Network/networkInterfaces/nic");
        let of_nic = properties["networkProfile"]["networkInterfaceConfigurations"][0]["properties"].take();
        properties["networkProfile"] = json!({ "networkInterfaces": [{ "id": nic }] });
        properties["hardwareProfile"] = json!({ "vmSize": "Standard_D2s_v5" });
        properties["osProfile"] =
            json!({ "computerName": "solo", "adminUsername": "ops", "adminPassword": "pw" });
        let vm = format!("{GROUP}/providers/Microsoft.Compute/virtualMachines/solo");
        for (id, properties) in [(nic, of_nic), (vm, properties)] {
            let body = json!({ "location": "westeurope", "properties": properties });
            self.declare(json!({ "kind": "put_resource", "id": id, "body": body }));
        }
    }

    pub fn declare(&mut self, intervention: Value) {
        self.intervene(serde_json::from_value(intervention).unwrap());
    }

    pub fn at(&mut self, method: &str, path: &str) -> Response {
        self.send(&self.request(method, path))
    }

    pub fn checks(&mut self) -> CheckTruth {
        self.azure.check_truth(self.now)
    }

    /// Puts [`NEW`] on these instances.
    pub fn release(&mut self, ids: &[&str]) {
        self.patch(&image_patch("2.0.0"));
        self.run("manualupgrade", ids);
    }
}

pub fn instance(id: &str) -> String {
    format!("{SET}/virtualMachines/{id}")
}

/// What each item of a list has at a JSON pointer.
pub fn column(list: &Value, pointer: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}
