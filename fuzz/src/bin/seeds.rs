//! `seeds TARGET DIR` writes a valid input of each shape that the target reads.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
// Everything is built with coverage hooks, which this crate defines.
use libfuzzer_sys as _;
use rollset_spec::arbitrary_request;
use serde_json::{Value, json};

const GROUP: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod";

fn main() -> std::io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (seeds, dir) = match arguments.as_slice() {
        [target, dir] if target == "request" => (requests(), dir),
        [target, dir] if target == "files" => (files(), dir),
        [target, dir] if target == "invocation" => (invocations(), dir),
        [target, dir] if target == "convert" => (sources(), dir),
        _ => return Err(std::io::Error::other("usage: seeds request|files|invocation|convert DIR")),
    };
    for (index, seed) in seeds.iter().enumerate() {
        std::fs::write(Path::new(dir).join(format!("seed-{index}")), seed)?;
    }
    Ok(())
}

fn set() -> String {
    format!("{GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/web")
}

fn image() -> String {
    format!("{GROUP}/providers/Microsoft.Compute/galleries/g/images/web/versions/1.2.0")
}

fn requests() -> Vec<String> {
    let rollout = json!({
        "max_unavailable": "20%", "canary": 1, "canary_soak": "5m", "health_timeout": "10m", "max_failed": 1,
        "drain": { "url": "https://example.com/drain", "timeout": "1m", "on_timeout": "skip" },
        "window": [{ "days": ["tue"], "start": "22:00", "end": "04:00", "time_zone": "Europe/Berlin" }],
    });
    let staged = json!({ "stages": [{ "instances": "10%", "bake": "1h", "approval": true }], "max_surge": 1, "checks": checks() });
    let wave = json!({ "name": "dev", "scopes": [GROUP], "tags": { "env": ["a"] }, "exclude": [set()], "bake": "1h", "max_sets": 2 });
    let notify = json!([{ "url": "https://example.com/a", "format": "slack", "on": ["halted"] }]);
    let others = [
        json!({ "action": "roll", "target": set(), "rollout": staged }),
        json!({ "action": "configure", "target": set(), "rollout": { "preset": "careful" }, "unset": ["checks.a"] }),
        json!({ "action": "campaign", "name": "a", "images": [image()], "waves": [wave], "notify": notify }),
        json!({ "action": "roll", "target": set(), "image": image(), "rollout": rollout }),
        json!({ "action": "roll", "target": set(), "follow_image": { "wave": 1, "wave_soak": "1h" } }),
        json!({ "action": "delete", "target": set(), "confirm": "web", "note": "T-1", "request_id": "a" }),
        json!([{ "action": "pause", "target": image() }, { "action": "cancel", "target": set(), "run_id": "1" }]),
    ];
    (0..24).map(arbitrary_request).chain(others).map(|request| request.to_string()).collect()
}

fn checks() -> Value {
    let url = "https://example.com/a?b";
    json!([
        { "name": "a", "when": "before_instance", "webhook": { "url": url, "secret": "whsec_YQ==", "headers": { "A": "b" } } },
        { "name": "b", "when": "after_instance", "http": { "url": "http://{private_ip}:80/", "status": 200 } },
        { "name": "c", "when": "after_run", "command": { "script": "true", "secrets": { "A": "b" } } },
        { "name": "d", "when": "always", "alerts": { "rules": [format!("{GROUP}/providers/Microsoft.Insights/metricAlerts/a")] } },
        { "name": "e", "when": "after_stage", "metric": { "name": "a" }, "compare": { "worse": "higher", "margin": "10%" } },
        { "name": "f", "when": "always", "prometheus": { "url": "https://example.com", "query": "up" }, "max": 0.5 },
    ])
}

fn files() -> Vec<String> {
    let policy = json!({ "rollout": { "checks": checks() } });
    let overlay = json!({ "spec": { "tags": { "env": "a" }, "network_interface": [{ "name": "nic" }] } });
    let overlaid = |request: String| [format!("{request}\0{policy}"), format!("{request}\0{overlay}")];
    requests().into_iter().flat_map(overlaid).chain([policy.to_string(), checks().to_string()]).collect()
}

fn invocations() -> Vec<String> {
    let kind = "Microsoft.Resources.ResourceWriteSuccess";
    let bodies = [
        json!({ "eventType": kind, "subject": image() }),
        json!([{ "specversion": "1.0", "type": kind, "data": { "resourceUri": image() } }]),
        json!({ "action": "roll", "target": set() }),
    ];
    let metadata = json!({
        "MessageId": "\"a\"", "DeliveryCount": "2", "SequenceNumber": 7, "EnqueuedTimeUtc": "2026-03-01T08:00:00",
        "MessageIdArray": "[\"a\",\"b\"]", "EnqueuedTimeArray": ["2026-03-01T08:00:00+01:00"],
    });
    let encodings = bodies.into_iter().flat_map(|body| {
        let text = body.to_string();
        [json!(BASE64_STANDARD.encode(&text)), json!(json!(text).to_string()), json!([text, text]), body]
    });
    encodings.map(|data| json!({ "Data": { "message": data }, "Metadata": metadata }).to_string()).collect()
}

fn sources() -> Vec<String> {
    let wrap = |(index, request): (usize, Value)| {
        let (kind, spec) = (&request["type"], &request["spec"]);
        let marks = json!({ "name": true, "network_interface": [{ "name": true }] });
        let token = "azure:compute/linuxVirtualMachineScaleSet:LinuxVirtualMachineScaleSet";
        let secret = json!({ "4dabf18193072939515e22adb298388d": "1", "plaintext": spec.to_string() });
        match index % 5 {
            0 => json!({ "version": 4, "resources": [{ "type": kind, "instances": [{
                "attributes": spec, "sensitive_attributes": [[{ "value": "zones" }, { "value": { "value": 0 } }]],
            }] }] }),
            1 => json!({ "format_version": "1.0", "values": { "root_module": { "child_modules": [{
                "resources": [{ "type": kind, "values": spec, "sensitive_values": marks }],
            }] } } }),
            2 => json!({
                "resource_changes": [{ "type": kind, "address": "a[0]", "change": { "after": spec, "after_unknown": marks } }],
                "configuration": { "root_module": { "resources": [{ "type": kind, "address": "a", "expressions": spec }] } },
            }),
            3 => json!({ "deployment": { "resources": [{ "type": token, "id": set(), "inputs": secret }] } }),
            _ => json!({ "resources": { "web": { "type": kind, "properties": spec } } }),
        }
    };
    let flat = json!({ "modules": [{ "resources": { "a.b": { "type": "azurerm_virtual_machine_scale_set", "primary": {
        "id": set(), "attributes": { "name": "web", "sku.#": "1", "sku.0.capacity": "2", "tags.%": "1", "tags.a.b": "c" },
    } } } }] });
    let program = "
variables:
  size: Standard_D2s_v5
  script: { fn::toBase64: 'echo ${size} $${HOME}' }
resources:
  web:
    type: azure-native:compute:VirtualMachineScaleSet
    properties:
      vmScaleSetName: web
      resourceGroupName: prod
      sku: { name: '${size}', capacity: 2 }
      virtualMachineProfile:
        osProfile: { customData: '${script}', adminPassword: { fn::secret: a }, linuxConfiguration: {} }
        extensionProfile: { extensions: [{ name: a, settings: { fn::toJSON: { b: 1 } } }] }
        networkProfile:
          networkInterfaceConfigurations: [{ name: nic, ipConfigurations: [{ name: ip, publicIPAddressConfiguration: { name: p } }] }]
";
    let generated = (0..30).map(arbitrary_request).enumerate().map(wrap);
    generated.chain([flat]).map(|source| source.to_string()).chain([program.to_owned()]).collect()
}
