//! The ARM client reads Azure's recorded replies about scale sets, and reaches the recorded outcomes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rollset_compute::{
    Azure, Batch, ErrorClass, Health, Instance, InstanceId, Operation, OperationStatus, Power, Provisioning,
    UpgradeState, VmId, Write,
};
use rollset_engine::{Permit, SystemClock};
use rollset_spec::{Orchestration, ScaleSetId, Update};
use serde_json::{Value, json};

use crate::common::{items, text};
use crate::entries;
use crate::replay::Exchange;

/// What became of each exchange on a scale set, and how many there are of each kind.
const EXPECTED: [(&str, usize); 19] = [
    ("a set", 87),
    ("a set that does not exist", 2),
    ("a list of sets", 2),
    ("a list of instances", 17),
    ("an instance or its view, read as an entry of a list", 25),
    ("a Flexible set's VM, read as an entry of a list", 3),
    ("an upgrade that completed", 2),
    ("an upgrade that was cancelled", 1),
    ("a write that rollset makes", 50),
    ("another write, read as a reply to ours", 23),
    ("of the writes, refused", 3),
    ("a status poll: running", 72),
    ("a status poll: succeeded", 66),
    ("a status poll: failed", 1),
    ("a Location poll: succeeded", 28),
    ("passed over: rollset judges by the instances themselves", 4),
    ("passed over: rollset does not read a view by itself", 1),
    ("passed over: rollset reads extensions in the model", 4),
    ("passed over: rollset reads neither sizes nor network interfaces", 10),
];

#[derive(Default)]
pub struct Tally(pub BTreeMap<&'static str, usize>);

impl Tally {
    pub fn count(&mut self, kind: &'static str) {
        *self.0.entry(kind).or_default() += 1;
    }
}

#[tokio::test]
async fn every_exchange_on_a_scale_set_is_read_or_passed_over_for_a_reason() {
    let mut tally = Tally::default();
    for path in entries("recordings").iter().filter(|path| path.extension().unwrap() == "jsonl") {
        let recording = Exchange::read_all(path);
        for (index, exchange) in recording.iter().enumerate() {
            eprintln!("{}:{}", path.display(), index + 1);
            read(exchange, &recording[index + 1..], &mut tally).await;
        }
    }
    assert_eq!(tally.0, BTreeMap::from(EXPECTED));
}

async fn read(exchange: &Exchange, later: &[Exchange], tally: &mut Tally) {
    let path = exchange.url.path().to_lowercase();
    let Some((scope, resource)) = path.split_once("/providers/microsoft.compute/") else { return };
    let segments: Vec<_> = resource.split('/').collect();
    let (name, rest) = match segments.as_slice() {
        ["virtualmachinescalesets", name, rest @ ..] => (name, rest),
        ["virtualmachinescalesets"] => return tally.count(read_sets(exchange, scope).await),
        ["virtualmachines", _] if exchange.method == "GET" => {
            if let Some(set) = exchange.body["properties"]["virtualMachineScaleSet"]["id"].as_str() {
                read_in_a_list(exchange, &set.parse().unwrap(), Orchestration::Flexible, &exchange.body)
                    .await;
                tally.count("a Flexible set's VM, read as an entry of a list");
            }
            return;
        }
        _ => return,
    };
    let id: ScaleSetId =
        format!("{scope}/providers/microsoft.compute/virtualmachinescalesets/{name}").parse().unwrap();
    let kind = match (exchange.method.as_str(), rest) {
        ("GET", []) => read_set(exchange, &id).await,
        ("GET", ["virtualmachines"]) => {
            let listed = exchange.answer(async |arm| arm.instances(&id, Orchestration::Uniform).await).await;
            assert_instances(&listed.unwrap(), items(&exchange.body["value"]));
            "a list of instances"
        }
        ("GET", ["virtualmachines", _, "instanceview"]) if exchange.status == 404 => {
            "passed over: rollset does not read a view by itself"
        }
        ("GET", ["virtualmachines", instance, view @ ..]) if view.is_empty() || view == ["instanceview"] => {
            let viewed = json!({ "instanceId": instance, "properties": { "instanceView": exchange.body } });
            let entry = if view.is_empty() { &exchange.body } else { &viewed };
            read_in_a_list(exchange, &id, Orchestration::Uniform, entry).await;
            if view.is_empty() {
                let instance = InstanceId((*instance).to_owned());
                let read = exchange.answer(async |arm| arm.instance(&id, &instance).await).await;
                assert_instances(read.unwrap().as_slice(), std::slice::from_ref(entry));
            }
            "an instance or its view, read as an entry of a list"
        }
        ("GET", ["rollingupgrades", "latest"]) => read_upgrade(exchange, &id).await,
        ("GET", ["extensions", _]) => "passed over: rollset reads extensions in the model",
        ("GET", ["instanceview" | "osupgradehistory"]) => {
            "passed over: rollset judges by the instances themselves"
        }
        ("GET", ["skus" | "networkinterfaces"] | ["virtualmachines", _, "networkinterfaces", ..]) => {
            "passed over: rollset reads neither sizes nor network interfaces"
        }
        ("GET", _) => panic!("{path} is neither read nor passed over"),
        _ => return read_write(exchange, &id, rest, later, tally).await,
    };
    tally.count(kind);
}

async fn read_sets(exchange: &Exchange, scope: &str) -> &'static str {
    let sets = exchange.answer(async |arm| arm.scale_sets(&scope.parse().unwrap()).await).await.unwrap();
    assert_eq!(sets.iter().map(|set| set.body().clone()).collect::<Vec<_>>(), items(&exchange.body["value"]));
    "a list of sets"
}

async fn read_set(exchange: &Exchange, id: &ScaleSetId) -> &'static str {
    let Some(live) = exchange.answer(async |arm| arm.scale_set(id).await).await.unwrap() else {
        assert_eq!(exchange.status, 404);
        return "a set that does not exist";
    };
    let (body, properties) = (&exchange.body, &exchange.body["properties"]);
    assert_eq!((live.etag(), live.capacity()), (body["etag"].as_str(), body["sku"]["capacity"].as_u64()));
    assert_eq!(live.provisioning_state(), Some(text(&properties["provisioningState"])));
    assert_eq!(
        live.orchestration() == Orchestration::Flexible,
        properties["orchestrationMode"] == "Flexible"
    );
    let image = &properties["virtualMachineProfile"]["storageProfile"]["imageReference"];
    assert_eq!(live.image().is_some(), image.is_object());
    "a set"
}

async fn read_upgrade(exchange: &Exchange, id: &ScaleSetId) -> &'static str {
    let upgrade = exchange.answer(async |arm| arm.upgrade(id).await).await.unwrap().unwrap();
    let recorded = &exchange.body["properties"]["runningStatus"];
    assert_eq!(upgrade.started_at, Some(text(&recorded["startTime"]).parse().unwrap()));
    match (text(&recorded["code"]), upgrade.state) {
        ("Completed", UpgradeState::Completed) => "an upgrade that completed",
        ("Cancelled", UpgradeState::Stopped(_)) => "an upgrade that was cancelled",
        other => panic!("{other:?}"),
    }
}

/// A list that is expanded holds the same shapes as a read of one instance.
async fn read_in_a_list(exchange: &Exchange, id: &ScaleSetId, kind: Orchestration, entry: &Value) {
    let list = Exchange { body: json!({ "value": [entry] }), ..exchange.clone() };
    let (listed, _) = list.answer_any(async |arm| arm.instances(id, kind).await).await;
    assert_instances(&listed.unwrap(), std::slice::from_ref(entry));
}

pub fn assert_instances(listed: &[Instance], recorded: &[Value]) {
    let recorded: Vec<_> =
        recorded.iter().filter(|it| it["properties"]["provisioningState"] != "Deleting").collect();
    assert_eq!(listed.len(), recorded.len());
    for (instance, entry) in listed.iter().zip(recorded) {
        let (properties, view) = (&entry["properties"], &entry["properties"]["instanceView"]);
        let has = |code: &str| {
            view["statuses"].as_array().is_some_and(|all| all.iter().any(|it| it["code"] == code))
        };
        assert_eq!(instance.id.0, text(entry.get("instanceId").unwrap_or(&entry["name"])));
        assert!(properties["vmId"].as_str().is_none_or(|vm_id| instance.vm_id == VmId::new(vm_id)));
        assert_eq!(instance.latest_model, properties["latestModelApplied"].as_bool());
        assert_eq!(
            instance.is_protected(),
            properties["protectionPolicy"]["protectFromScaleSetActions"] == true
        );
        let image = &properties["storageProfile"]["imageReference"];
        assert_eq!(instance.image.is_some(), image.is_object());
        assert_eq!(instance.exact_version.as_deref(), image["exactVersion"].as_str());
        let powers =
            [("running", Power::Running), ("stopped", Power::Stopped), ("deallocated", Power::Deallocated)];
        let power = powers.into_iter().find(|(word, _)| has(&format!("PowerState/{word}")));
        assert_eq!(instance.power, power.map_or(Power::Unsettled, |(_, power)| power));
        let is_healthy = view["vmHealth"]["status"]["code"] == "HealthState/healthy";
        assert_eq!(instance.health.as_ref().map(|it| it.health), is_healthy.then_some(Health::Healthy));
        let is_busy = ["Creating", "Updating"].iter().any(|state| properties["provisioningState"] == *state);
        assert_eq!(instance.provisioning, if is_busy { Provisioning::Busy } else { Provisioning::Succeeded });
        assert_eq!(instance.markers.provisioned_at.is_some(), has("ProvisioningState/succeeded"));
    }
}

/// The same write as ours, if rollset makes it.
fn as_ours(exchange: &Exchange, rest: &[&str]) -> Option<Write> {
    let body = exchange.request_body.clone();
    let batch = || Batch::new(vec![InstanceId("0".to_owned())]).unwrap();
    Some(match (exchange.method.as_str(), rest) {
        ("PUT", []) if exchange.status == 201 => Write::Create(body),
        ("PUT", []) => Write::Update(Update::Put(body), None),
        ("PATCH", []) => Write::Update(Update::Patch(body), None),
        ("DELETE", []) => Write::Delete,
        ("POST", ["manualupgrade"]) => Write::UpdateInstances(batch()),
        ("POST", ["delete"]) => Write::DeleteInstances(batch()),
        ("POST", ["reimage"]) => Write::Reimage { batch: batch(), version: None, is_ephemeral: false },
        ("POST", ["osrollingupgrade"]) => Write::StartOsUpgrade,
        ("POST", ["rollingupgrades", "cancel"]) => Write::CancelUpgrade,
        _ => return None,
    })
}

/// Reads a write's reply, and follows its operation through the later exchanges in each style that it offers.
async fn read_write(
    exchange: &Exchange,
    id: &ScaleSetId,
    rest: &[&str],
    later: &[Exchange],
    tally: &mut Tally,
) {
    let (ours, permit) = (as_ours(exchange, rest), Permit::new(&SystemClock, Timestamp::MAX));
    tally.count(if ours.is_some() {
        "a write that rollset makes"
    } else {
        "another write, read as a reply to ours"
    });
    let send = async |reply: &Exchange| match &ours {
        Some(write) => reply.answer(async |arm| arm.send(id, write, permit).await).await,
        None => reply.answer_any(async |arm| arm.send(id, &Write::Create(json!({})), permit).await).await.0,
    };

    let Some(status_url) = exchange.headers.get("azure-asyncoperation") else {
        return match send(exchange).await {
            Ok(progress) => assert_eq!((exchange.status, progress), (204, OperationStatus::Succeeded)),
            Err(error) => {
                assert_eq!(
                    (error.status, &*error.code),
                    (Some(exchange.status), text(&exchange.body["error"]["code"]))
                );
                // Finding no upgrade to cancel is a reason to look again. The others need a person.
                let is_cancel = matches!(ours, Some(Write::CancelUpgrade));
                assert_eq!(error.class, if is_cancel { ErrorClass::Conflict } else { ErrorClass::Permanent });
                tally.count("of the writes, refused");
            }
        };
    };
    let operation = Operation::Status(status_url.clone());
    assert_eq!(send(exchange).await, Ok(running(&operation, exchange)));
    follow(&operation, later, tally).await;

    if let Some(location) = exchange.headers.get("location") {
        let mut location_only = exchange.clone();
        location_only.headers.remove("azure-asyncoperation");
        let operation = Operation::Location(location.clone());
        assert_eq!(send(&location_only).await, Ok(running(&operation, exchange)));
        follow(&operation, later, tally).await;
    }
}

pub fn running(operation: &Operation, reply: &Exchange) -> OperationStatus {
    let retry_after =
        reply.headers.get("retry-after").map(|seconds| Duration::from_secs(seconds.parse().unwrap()));
    OperationStatus::Running { operation: Some(operation.clone()), retry_after }
}

pub async fn follow(operation: &Operation, later: &[Exchange], tally: &mut Tally) {
    let (Operation::Status(url) | Operation::Location(url)) = operation;
    // Recorders rewrote the rest of the query, and not always alike in a header and in a URL.
    let identity =
        |url: &url::Url| (url.path().to_lowercase(), url.query_pairs().any(|(key, _)| key == "monitor"));
    let url = url.parse().unwrap();
    for poll in later.iter().filter(|poll| identity(&poll.url) == identity(&url)) {
        let (progress, (_, asked)) = poll.answer_any(async |arm| arm.poll(operation).await).await;
        assert_eq!(asked, url, "a polling URL is signed, so it must be used as it came");
        tally.count(match (operation, poll.body["status"].as_str(), progress.unwrap()) {
            (Operation::Location(_), _, OperationStatus::Succeeded) if poll.status == 200 => {
                "a Location poll: succeeded"
            }
            (Operation::Status(_), Some("Succeeded"), OperationStatus::Succeeded) => {
                "a status poll: succeeded"
            }
            (Operation::Status(_), Some("InProgress"), progress) if progress == running(operation, poll) => {
                "a status poll: running"
            }
            (Operation::Status(_), Some("Failed"), OperationStatus::Failed(error)) => {
                assert_eq!(error.code, text(&poll.body["error"]["code"]));
                assert!(error.message.contains(text(&poll.body["error"]["message"])));
                "a status poll: failed"
            }
            other => panic!("{other:?}"),
        });
    }
}
