//! Private addresses, load balancers and Application Gateways.

use rollset_simulator::Request;
use serde_json::{Value, json};

use crate::fleet::{BALANCER, GATEWAY, column, equipped, one_of_each};
use crate::support::{GROUP, Rig, flexible};

const ADDRESS: &str = "/properties/ipConfigurations/0/properties/privateIPAddress";

fn balancer() -> Value {
    let rules =
        json!([{ "name": "http", "pool": "web" }, { "name": "blind", "pool": "web", "probed": false }]);
    json!({ "kind": "load_balancer", "id": BALANCER, "rules": rules, "interval_seconds": 15, "threshold": 2 })
}

fn gateway() -> Value {
    json!({ "kind": "application_gateway", "id": GATEWAY, "pools": ["web"], "settings": 2 })
}

/// Posts for a result, and fetches it 12 seconds later.
fn result(rig: &mut Rig, path: &str) -> Value {
    let accepted = rig.at("POST", path);
    let url = accepted.header("location").unwrap();
    assert_eq!((accepted.status, rig.follow(url).status), (202, 202));
    rig.wait(12);
    rig.follow(url).json()
}

fn health(rig: &mut Rig) -> Value {
    result(rig, &format!("{BALANCER}/loadBalancingRules/http/health"))
}

fn reasons(rig: &mut Rig) -> Vec<Value> {
    column(&health(rig)["loadBalancerBackendAddresses"], "/reason")
}

fn servers(rig: &mut Rig) -> Vec<Value> {
    let pools = result(rig, &format!("{GATEWAY}/backendhealth"));
    column(&pools["backendAddressPools"][0]["backendHttpSettingsCollection"], "/servers/0/health")
}

#[test]
fn an_instance_keeps_its_address_for_life_and_nics_are_listed_in_pages() {
    let mut rig = Rig::fleet(3, |settings| settings.page_size = 2);
    let addresses = rig.each(|instance| instance.private_address);
    rig.run("reimage", &["0"]);
    let first = rig.get("/networkInterfaces");
    let second = rig.follow(first["nextLink"].as_str().unwrap()).json();
    assert_eq!([column(&first["value"], ADDRESS), column(&second["value"], ADDRESS)].concat(), addresses);
    assert_eq!(column(&rig.get("/virtualMachines/1/networkInterfaces")["value"], ADDRESS), addresses[1..2]);

    rig.external_change(json!({ "kind": "replace_instance", "instance": "2" }));
    assert!(!addresses.contains(&rig.each(|instance| instance.private_address)[2]));
}

#[test]
fn a_flexible_vm_names_a_nic_that_can_be_read_and_is_not_listed() {
    let mut rig = Rig::of(&equipped(flexible(1)));
    let id = rig.checks().guests.remove(0).id;
    let vm = rig.at("GET", &id).json();
    let nic = rig
        .at("GET", vm["properties"]["networkProfile"]["networkInterfaces"][0]["id"].as_str().unwrap())
        .json();
    assert_eq!(nic.pointer(ADDRESS).unwrap(), &rig.truth().instances[0].private_address);
    assert_eq!(nic["properties"]["virtualMachine"]["id"], id);
    assert_eq!(
        rig.at("GET", &format!("{GROUP}/providers/Microsoft.Network/networkInterfaces")).json()["value"],
        json!([])
    );
}

#[test]
fn every_kind_of_guest_is_a_member_of_the_pools_that_it_names_once_they_are_declared() {
    for (mut rig, id) in one_of_each() {
        assert_eq!((rig.at("GET", BALANCER).status, rig.at("GET", GATEWAY).status), (404, 404));
        rig.declare(balancer());
        rig.declare(gateway());
        assert_eq!(reasons(&mut rig), ["Up_Probe_Success"], "{id}");
        assert_eq!(servers(&mut rig), ["Healthy", "Healthy"], "{id}");
        let pool = rig.at("GET", &format!("{BALANCER}/backendAddressPools/WEB")).json();
        assert_eq!(
            column(&pool["properties"]["backendIPConfigurations"], "/id"),
            column(&health(&mut rig)["loadBalancerBackendAddresses"], "/networkInterfaceIPConfigurationId")
        );
    }
}

#[test]
fn membership_follows_the_instances_own_model() {
    let mut rig = Rig::fleet(2, |_| {});
    rig.declare(
        json!({ "kind": "load_balancer", "id": BALANCER, "rules": [{ "name": "http", "pool": "new" }] }),
    );
    rig.external_change(
        json!({ "kind": "add_backend_pool", "pool": format!("{BALANCER}/backendAddressPools/new") }),
    );
    assert_eq!(health(&mut rig)["up"], 0);
    rig.run("manualupgrade", &["1"]);
    assert_eq!(health(&mut rig)["up"], 1);
}

#[test]
fn health_lags_the_guest_and_describes_the_moment_of_the_post() {
    let mut rig = Rig::fleet(1, |_| {});
    rig.declare(balancer());
    rig.post("reimage", &["0"]);
    // The readings are at 0, 12, 24 and 36 seconds.
    let readings = [(); 4].map(|()| reasons(&mut rig).remove(0));
    let up = "Up_Probe_Success";
    assert_eq!(
        readings,
        [up, up, "Up_Probe_ApproachingUnhealthyThreshold", "Down_Probe_HttpEndpointUnreachable"]
    );
    rig.step();
    assert!(rig.truth().instances[0].serving);
    assert_eq!(health(&mut rig)["down"], 1);
    rig.wait(30);
    assert_eq!(reasons(&mut rig), [up]);
}

#[test]
fn admin_state_and_all_down_is_up_override_the_probe_and_a_stopped_vm_has_empty_values() {
    let mut rig = Rig::fleet(4, |_| {});
    let mut lenient = balancer();
    lenient["all_down_is_up"] = true.into();
    rig.declare(lenient);
    let pool = format!("{BALANCER}/backendAddressPools/web");
    for (instance, state) in [("0", "up"), ("1", "down")] {
        rig.external_change(
            json!({ "kind": "admin_state", "pool": pool, "instance": instance, "state": state }),
        );
    }
    rig.external_change(json!({ "kind": "set_power", "instance": "2", "power": "stopped" }));
    assert_eq!(reasons(&mut rig), ["Up_Admin", "Down_Admin", "", "Up_Probe_Success"]);
    for instance in ["0", "1", "3"] {
        rig.external_change(json!({ "kind": "make_unhealthy", "instance": instance }));
    }
    rig.wait(30);
    assert_eq!(reasons(&mut rig), ["Up_Admin", "Down_Admin", "", "Up_Probe_AllDownIsUp"]);
    rig.external_change(json!({ "kind": "autoscale", "capacity": 5 }));
    rig.declare(balancer());
    assert_eq!(reasons(&mut rig)[4], "NA");
}

#[test]
fn rule_health_needs_a_probe_and_a_recent_api_version() {
    let mut rig = Rig::fleet(1, |_| {});
    rig.declare(balancer());
    let statuses = ["blind", "other"]
        .map(|rule| rig.at("POST", &format!("{BALANCER}/loadBalancingRules/{rule}/health")).status);
    assert_eq!(statuses, [400, 404]);
    let old = format!("http://localhost{BALANCER}/loadBalancingRules/http/health?api-version=2024-01-01");
    assert_eq!(rig.send(&Request::new("POST", old).with_bearer(&rig.token)).status, 400);
}

#[test]
fn a_gateway_lags_by_its_probe_and_has_two_vocabularies() {
    let mut rig = Rig::fleet(1, |_| {});
    rig.declare(gateway());
    let probe = rig.at("GET", GATEWAY).json()["properties"]["probes"][0]["properties"].take();
    assert_eq!((&probe["interval"], &probe["unhealthyThreshold"]), (&json!(30), &json!(3)));
    rig.external_change(json!({ "kind": "make_unhealthy", "instance": "0" }));
    rig.wait(89);
    assert_eq!([servers(&mut rig).remove(0), servers(&mut rig).remove(0)], ["Healthy", "Unhealthy"]);
    rig.azure.settings_mut().checks.gateway_says_up_and_down = true;
    assert_eq!(servers(&mut rig)[0], "Down");
}
