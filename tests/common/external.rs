//! What other people and their tools do in Azure, behind rollset's back.

use std::time::Duration;

use rollset_simulator::{Audience, Defect, Intervention, Replica, Request, Response};
use serde_json::{Value, json};

use super::{World, client, definition, id, image, subnet};

impl World {
    /// Makes a set like [`Request::web`](super::Request::web)'s as another tool would, as the test's starting point.
    pub async fn given_foreign(&self, name: &str) {
        self.put_foreign(name, 3);
        self.settle().await;
    }

    pub fn put_foreign(&self, name: &str, instances: usize) {
        self.put_set(&id(name), instances, &image("1.0.0"), &json!({ "made-by": "somebody else" }));
    }

    /// Makes such a set anywhere, with the tag `env`.
    pub fn put_tagged(&self, id: &str, instances: usize, image: &str, env: &str) {
        self.put_set(id, instances, image, &json!({ "env": env }));
    }

    fn put_set(&self, id: &str, instances: usize, image: &str, tags: &Value) {
        let name = id.rsplit('/').next().unwrap();
        let body = json!({
            "location": "westeurope",
            "sku": { "name": "Standard_D2s_v5", "tier": "Standard", "capacity": instances },
            "tags": tags,
            "properties": {
                "overprovision": false,
                "upgradePolicy": { "mode": "Manual" },
                "virtualMachineProfile": {
                    "osProfile": {
                        "computerNamePrefix": name, "adminUsername": "azureuser", "adminPassword": "First-Passw0rd",
                    },
                    "storageProfile": {
                        "imageReference": { "id": image },
                        "osDisk": {
                            "createOption": "FromImage",
                            "caching": "ReadWrite",
                            "managedDisk": { "storageAccountType": "Premium_LRS" },
                        },
                    },
                    "networkProfile": { "networkInterfaceConfigurations": [{
                        "name": "nic",
                        "properties": { "primary": true, "ipConfigurations": [{
                            "name": "ip", "properties": { "primary": true, "subnet": { "id": subnet("net") } },
                        }] },
                    }] },
                    "extensionProfile": { "extensions": [{
                        "name": "health",
                        "properties": {
                            "publisher": "Microsoft.ManagedServices",
                            "type": "ApplicationHealthLinux",
                            "typeHandlerVersion": "1.0",
                            "settings": { "protocol": "http", "port": 80, "requestPath": "/health" },
                        },
                    }] },
                },
            },
        });
        let response = self.call_azure("PUT", id, |put| put.with_json(&body));
        assert_eq!(response.status, 201, "{}", response.json());
    }

    pub fn delete_foreign(&self, name: &str) {
        assert_eq!(self.call_azure("DELETE", &id(name), |delete| delete).status, 202);
    }

    fn call_azure(&self, method: &str, id: &str, finish: impl FnOnce(Request) -> Request) -> Response {
        let url = format!("{}{id}?api-version=2025-04-01", self.azure.arm_endpoint());
        self.azure.with_azure(|azure, now| {
            let token = azure.issue_token(now, Audience::Arm);
            let request = finish(Request::new(method, url).with_bearer(&token.secret));
            azure.handle(now, &request).into_response().unwrap()
        })
    }

    /// Calls Cosmos DB about the documents of the set `name`.
    pub async fn call_cosmos(
        &self,
        method: reqwest::Method,
        path: &str,
        name: &str,
        body: Option<Value>,
    ) -> reqwest::Response {
        let token = self.azure.with_azure(|azure, now| azure.issue_token(now, Audience::Cosmos)).secret;
        let url = format!("{}/dbs/rollset/colls/targets/docs{path}", self.azure.cosmos_endpoint());
        let request = client()
            .request(method, url)
            .header("authorization", format!("type=aad&ver=1.0&sig={token}"))
            .header("x-ms-documentdb-partitionkey", json!([id(name).to_lowercase()]).to_string());
        let request = body.iter().fold(request, reqwest::RequestBuilder::json);
        request.send().await.unwrap().error_for_status().unwrap()
    }

    pub fn intervene(&self, intervention: Intervention) {
        self.azure.intervene(intervention).unwrap();
    }

    /// Makes an intervention from the JSON form that `docs/simulator.md` describes.
    pub fn declare(&self, intervention: Value) {
        self.intervene(serde_json::from_value(intervention).unwrap());
    }

    /// Adds the load balancer or gateway that has this backend pool, with the quickest probe that there can be.
    pub fn add_probed_pool(&self, pool: &str) {
        let (id, pool) = pool.split_once("/backendAddressPools/").unwrap();
        let mut owner = if id.contains("/applicationGateways/") {
            json!({ "kind": "application_gateway", "id": id, "pools": [pool] })
        } else {
            json!({ "kind": "load_balancer", "id": id, "rules": [{ "name": "http", "pool": pool }] })
        };
        (owner["interval_seconds"], owner["threshold"]) = (json!(1), json!(1));
        self.declare(owner);
    }

    /// Has Azure start an upgrade of the set `web` whose first batch never turns healthy, and wait for it.
    pub fn start_endless_upgrade(&self) {
        self.azure.with_azure(|azure, _| azure.settings_mut().timing.health_wait = Duration::from_hours(24));
        self.intervene(Intervention::BreakImage { image: image("9.0.0"), defect: Defect::Unhealthy });
        self.change_image("9.0.0");
    }

    /// Changes the image in the model of the set `web`, as another tool would.
    pub fn change_image(&self, version: &str) {
        self.change_image_of("web", version);
    }

    pub fn change_image_of(&self, name: &str, version: &str) {
        let profile = json!({ "storageProfile": { "imageReference": { "id": image(version) } } });
        let patch = json!({ "properties": { "virtualMachineProfile": profile } });
        self.intervene(Intervention::ChangeModel { set: id(name), patch });
    }

    /// Gives a set the size `Standard_D8s_v5`, as a person in the portal would.
    pub fn resize(&self, name: &str) {
        let patch = json!({ "sku": { "name": "Standard_D8s_v5" } });
        self.intervene(Intervention::ChangeModel { set: id(name), patch });
    }

    pub fn publish(&self, version: &str) {
        self.publish_to(version, vec![Replica::ready("westeurope"), Replica::ready("eastus")]);
    }

    pub fn publish_to(&self, version: &str, regions: Vec<Replica>) {
        let version = version.to_owned();
        self.intervene(Intervention::PublishVersion {
            image: definition(),
            version,
            exclude_from_latest: false,
            regions,
        });
    }
}
