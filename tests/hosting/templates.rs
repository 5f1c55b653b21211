//! The resources, against the handler's own files.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::{KEY, SCOPE, SUBSCRIPTION, id, image, items, text};
use crate::deployment::{CLIENT_ID, Deployment, EVENTS, MAIN, PUBLIC};
use crate::{read_json, source};

fn deployed(parameters: &Value) -> Deployment {
    Deployment::new(PUBLIC, parameters)
}

/// The function and the binding of each trigger of one type.
fn triggers(kind: &str) -> Vec<(String, Value)> {
    let folders = std::fs::read_dir(source("handler/functions")).unwrap().map(Result::unwrap);
    let triggers = folders.map(|folder| {
        (
            folder.file_name().into_string().unwrap(),
            read_json(folder.path().join("function.json"))["bindings"][0].take(),
        )
    });
    triggers.filter(|(_, binding)| binding["type"] == kind).collect()
}

fn last_part(value: &Value) -> &str {
    text(value).rsplit('/').next().unwrap()
}

fn rust_in(folder: &Path) -> String {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| match path.extension() {
        Some(extension) if extension == "rs" => std::fs::read_to_string(path).unwrap(),
        _ if path.is_dir() => rust_in(&path),
        _ => String::new(),
    };
    paths.map(read).collect()
}

#[test]
fn the_queues_and_their_connection_are_those_that_the_functions_bind() {
    let (azure, bindings) = (deployed(&json!({})), triggers("serviceBusTrigger"));
    let queues = azure.all("/queues");
    assert_eq!(
        queues.iter().map(|queue| last_part(&queue["name"])).collect::<BTreeSet<_>>(),
        bindings.iter().map(|(_, binding)| text(&binding["queueName"])).collect()
    );
    for queue in queues {
        assert_eq!(queue["properties"]["requiresDuplicateDetection"], true);
        assert!(queue["properties"]["maxDeliveryCount"].as_u64().unwrap() > 10);
    }
    let settings = azure.settings();
    for (_, binding) in bindings {
        let connection = text(&binding["connection"]);
        assert_eq!(
            settings[&format!("{connection}__fullyQualifiedNamespace")],
            "namespace.servicebus.windows.net"
        );
        assert_eq!(settings[&format!("{connection}__clientId")], settings["AZURE_CLIENT_ID"]);
        assert!(!settings.contains_key(connection), "the host would read it as a connection string");
    }
}

#[test]
fn every_setting_is_the_hosts_or_one_that_the_handler_reads() {
    let code = ["handler/src", "handler/adapters/src", "workflows/compute/src"]
        .map(|it| rust_in(&source(it)))
        .concat();
    for name in deployed(&json!({})).settings().keys() {
        let is_the_hosts = ["AzureWebJobsStorage__", "ServiceBus__", "APPLICATIONINSIGHTS_"];
        let is_the_hosts = is_the_hosts.iter().any(|start| name.starts_with(start));
        assert!(is_the_hosts || code.contains(&format!("{name:?}")), "nothing reads {name}");
    }
}

#[test]
fn nothing_takes_a_key_and_nobody_gets_in_unannounced() {
    let azure = deployed(&json!({ "firstSealingKey": KEY }));
    for (kind, property, value) in [
        ("/databaseAccounts", "disableLocalAuth", true),
        ("/namespaces", "disableLocalAuth", true),
        ("/components", "DisableLocalAuth", true),
        ("/storageAccounts", "allowSharedKeyAccess", false),
        ("/vaults", "enableRbacAuthorization", true),
        ("/sites", "httpsOnly", true),
    ] {
        let found: BTreeSet<_> =
            azure.all(kind).iter().map(|it| it["properties"][property].as_bool()).collect();
        assert_eq!(found, [Some(value)].into(), "{kind}");
    }
    let templates = format!("{}{}", *MAIN, *EVENTS).to_lowercase();
    assert!(
        !["listkeys", "listconnectionstrings", "listsecrets"].iter().any(|call| templates.contains(call))
    );
    assert!(!json!([azure.settings(), azure.outputs]).to_string().contains(KEY));

    let sign_in = &azure.one("sites/config")["properties"];
    assert_eq!(
        [&sign_in["platform"]["enabled"], &sign_in["globalValidation"]["requireAuthentication"]],
        [true; 2]
    );
    let open = items(&sign_in["globalValidation"]["excludedPaths"]);
    let open: BTreeSet<_> = open.iter().map(|path| text(path).to_lowercase()).collect();
    assert_eq!(Vec::from_iter(open), ["/admin/host/status", "/runtime/webhooks/eventgrid"]);
    let audiences = &sign_in["identityProviders"]["azureActiveDirectory"]["validation"]["allowedAudiences"];
    assert_eq!(*audiences, json!([azure.outputs["audience"]["value"], CLIENT_ID]));
}

#[test]
fn a_redeployment_writes_no_sealing_key_and_changes_nothing_else() {
    let (mut first, again) = (deployed(&json!({ "firstSealingKey": KEY })), deployed(&json!({})));
    let key = text(&first.one("/secrets")["id"]).to_owned();
    first.resources.remove(&key);
    assert_eq!(first.resources, again.resources);
    assert_eq!(again.one("/vaults")["properties"]["enablePurgeProtection"], true);
}

#[test]
fn the_store_keeps_the_engines_guarantees() {
    let azure = deployed(&json!({}));
    let account = &azure.one("/databaseAccounts")["properties"];
    assert_eq!(account["consistencyPolicy"]["defaultConsistencyLevel"], "Strong");
    assert_eq!(
        (items(&account["locations"]).len(), &account["enableMultipleWriteLocations"]),
        (1, &json!(false))
    );
    let container = &azure.one("sqlDatabases/containers")["properties"]["resource"];
    assert_eq!(container["partitionKey"]["version"], 2, "an ARM id is longer than 101 bytes");
    assert_eq!(container["defaultTtl"], -1, "any other default would expire checkpoints");
    assert_eq!(deployed(&json!({ "historyDays": 0 })).settings()["ROLLSET_HISTORY_RETENTION"], "");
}

#[test]
fn only_image_versions_reach_the_function_and_what_cannot_is_kept() {
    let azure = deployed(&json!({}));
    let subscription = &azure.one("/eventSubscriptions")["properties"];
    let [(function, _)] = &triggers("eventGridTrigger")[..] else { panic!("one function takes events") };
    let app = text(&azure.one("/sites")["id"]);
    assert_eq!(
        subscription["destination"]["properties"]["resourceId"],
        format!("{app}/functions/{function}")
    );

    let passes = |subject: &str| {
        items(&subscription["filter"]["advancedFilters"]).iter().all(|filter| {
            assert_eq!([&filter["key"], &filter["operatorType"]], ["subject", "StringContains"]);
            items(&filter["values"])
                .iter()
                .any(|part| subject.to_lowercase().contains(&text(part).to_lowercase()))
        })
    };
    let version = image("1.2.0");
    let (definition, application) =
        (version.replace("/versions/1.2.0", ""), "galleries/g/applications/a/versions/1.0.0");
    assert!(passes(&version));
    for other in [definition, id("web"), format!("{SCOPE}/providers/Microsoft.Compute/{application}")] {
        assert!(!passes(&other), "{other}");
    }

    let kept = &subscription["deadLetterWithResourceIdentity"]["deadLetterDestination"]["properties"];
    let container = format!(
        "{}/blobServices/default/containers/{}",
        text(&kept["resourceId"]),
        text(&kept["blobContainerName"])
    );
    assert!(azure.resources.contains_key(&container), "{container}");
    assert!(
        !azure.settings()["AzureWebJobsStorage__blobServiceUri"].contains(last_part(&kept["resourceId"]))
    );
}

#[test]
fn the_roles_and_the_allow_lists_follow_the_parameters() {
    let actions = |azure: &Deployment, scope: &str| {
        let at_scope = |kind| {
            azure.all(kind).into_iter().find(|it| it["home"] == scope && it["scope"].is_null()).unwrap()
        };
        let (role, assignment) = (at_scope("/roleDefinitions"), &at_scope("/roleAssignments")["properties"]);
        assert_eq!(role["properties"]["assignableScopes"], json!([scope]));
        assert_eq!(
            [last_part(&assignment["roleDefinitionId"]), text(&assignment["principalId"])],
            [text(&role["name"]), "app"]
        );
        role["properties"]["permissions"][0]["actions"].to_string()
    };
    let least = deployed(&json!({}));
    let (fleet, shared) = (actions(&least, SCOPE), actions(&least, &SCOPE.replace("prod", "network")));
    assert!(
        [
            "locations/operations/read",
            "Authorization/permissions/read",
            "subnets/join/action",
            "/reimage/action"
        ]
        .iter()
        .all(|it| fleet.contains(it))
    );
    // A surge deletes its extra instances. Nothing else can be deleted.
    let fleet = fleet.replace("Microsoft.Compute/virtualMachineScaleSets/delete/action", "");
    assert!(
        !["*", "/delete", "reimageAll", "virtualMachines/write"].iter().any(|it| fleet.contains(it)),
        "{fleet}"
    );
    assert!(shared.contains("subnets/join/action") && !shared.contains("/write"), "{shared}");
    let allowed = |azure: &Deployment| {
        ["SCOPES", "VAULTS", "URLS", "ACTIONS"]
            .map(|list| azure.settings()[&format!("ROLLSET_ALLOWED_{list}")].clone())
    };
    assert_eq!(allowed(&least), [SCOPE, "", "", ""]);

    let other = format!("/subscriptions/{}", SUBSCRIPTION.replace('1', "2"));
    let most = deployed(&json!({
        "managedScopes": [SCOPE, other],
        "allowedVaults": [format!("{SCOPE}/providers/Microsoft.KeyVault/vaults/prod")],
        "allowedUrls": ["https://hooks.test/drain"],
        "allowDelete": true,
        "vmGroups": true,
    }));
    let fleet = actions(&most, &other);
    assert!(
        ["virtualMachineScaleSets/delete", "networkInterfaces/join/action"]
            .iter()
            .all(|it| fleet.contains(it))
    );
    assert_eq!(
        allowed(&most),
        [&format!("{SCOPE},{other}"), "https://prod.vault.azure.net", "https://hooks.test/drain", "*"]
    );
    assert!(most.all("/roleAssignments").iter().any(|it| it["scope"] == "Microsoft.KeyVault/vaults/prod"));
}

#[test]
fn checks_may_read_everywhere_and_run_commands_only_where_that_is_switched_on() {
    let holders = |azure: &Deployment, action: &str| {
        let roles = azure.all("/roleDefinitions").into_iter();
        let holds = |role: &&Value| role["properties"]["permissions"].to_string().contains(action);
        roles.filter(holds).map(|role| text(&role["home"]).to_owned()).collect::<BTreeSet<_>>()
    };
    let least = deployed(&json!({}));
    for action in ["Insights/metrics/read", "AlertsManagement/alerts/read", "retrieveBootDiagnosticsData"] {
        assert_eq!(holders(&least, action), [SCOPE.to_owned()].into(), "{action}");
    }
    for action in ["loadBalancingRules/health/action", "backendhealth/action"] {
        let holders = holders(&least, action);
        assert!(holders.contains(SCOPE) && holders.contains(&SCOPE.replace("prod", "network")), "{action}");
    }
    assert_eq!(holders(&least, "runCommand"), [].into());
    assert_eq!(least.settings()["ROLLSET_ALLOWED_COMMAND_SCOPES"], "");

    let staging = SCOPE.replace("prod", "staging");
    let some = deployed(&json!({ "managedScopes": [SCOPE, staging], "commandScopes": [staging] }));
    assert_eq!(some.settings()["ROLLSET_ALLOWED_COMMAND_SCOPES"], staging);
    assert_eq!(holders(&some, "runCommand"), [staging.clone()].into());
    let assignments = some.all("/roleAssignments").into_iter().filter(|it| it["home"] == *staging);
    assert_eq!(assignments.count(), 2, "one for the fleet, and one for commands");
}

#[test]
fn names_are_within_azures_limits_with_the_longest_prefix() {
    let longest = usize::try_from(MAIN["parameters"]["prefix"]["maxLength"].as_u64().unwrap()).unwrap();
    let azure = deployed(&json!({ "prefix": "a".repeat(longest) }));
    // The host's id is the first 32 characters of the app's name.
    for (kind, limit) in [("/vaults", 24), ("/storageAccounts", 24), ("/sites", 32), ("/deployments", 64)] {
        assert!(azure.all(kind).iter().all(|it| text(&it["name"]).len() <= limit), "{kind}");
    }
}

#[test]
fn the_host_can_count_the_queues_and_somebody_hears_if_it_wakes_nobody() {
    let azure = deployed(&json!({}));
    let namespace = format!("Microsoft.ServiceBus/namespaces/{}", text(&azure.one("/namespaces")["name"]));
    let roles = azure.all("/roleAssignments").into_iter().filter(|it| it["scope"] == *namespace);
    let roles: Vec<_> = roles.map(|it| last_part(&it["properties"]["roleDefinitionId"])).collect();
    assert_eq!(roles, ["acdd72a7-3385-48ef-bd42-f606fba81ae7"], "Reader");

    let alerts = azure.all("/scheduledQueryRules");
    assert!(alerts.iter().any(|rule| rule["properties"]["criteria"].to_string().contains("overdue")));
    assert!(rust_in(&source("workflows/engine/src")).contains(r#"event = "overdue""#));
    assert!(alerts.iter().all(|rule| rule["properties"]["skipQueryValidation"] == true));

    let ready = |azure: &Deployment| {
        azure.one("/sites")["properties"]["functionAppConfig"]["scaleAndConcurrency"]["alwaysReady"].clone()
    };
    assert_eq!(ready(&azure), json!([]));
    assert_eq!(
        ready(&deployed(&json!({ "alwaysReady": true }))),
        json!([{ "name": "function:step", "instanceCount": 1 }])
    );
}

#[test]
fn the_browser_the_azure_cli_and_the_named_clients_may_sign_in() {
    let azure = deployed(&json!({ "allowedClients": ["pipeline"] }));
    let validation =
        &azure.one("sites/config")["properties"]["identityProviders"]["azureActiveDirectory"]["validation"];
    assert_eq!(
        validation["defaultAuthorizationPolicy"]["allowedApplications"],
        json!([CLIENT_ID, "04b07795-8ddb-461a-bbee-02f9e1bf7b46", "pipeline"])
    );
}

#[test]
fn the_hosts_storage_is_in_the_cloud_of_the_deployment() {
    let settings = deployed(&json!({})).settings();
    for service in ["blob", "queue", "table"] {
        let url = &settings[&format!("AzureWebJobsStorage__{service}ServiceUri")];
        assert!(url.ends_with(&format!(".{service}.storage.test")), "{url}");
    }
    assert!(!settings.contains_key("AzureWebJobsStorage__accountName"));
}

#[test]
fn a_recovered_vault_is_used_whatever_the_prefix_and_the_region_have_become() {
    let azure = deployed(&json!({ "existingVault": { "name": "earlier", "location": "eastus" } }));
    let vault = azure.one("/vaults");
    assert_eq!([&vault["name"], &vault["location"]], ["earlier", "eastus"]);
    assert!(azure.settings()["ROLLSET_SEALING_KEY"].contains("VaultName=earlier;"));
}

#[test]
fn the_store_alone_is_the_apps_store_and_a_reader_cannot_write_to_it() {
    let (alone, whole) = (Deployment::of_store(&["ci", "people"], &["plans", "ci"]), deployed(&json!({})));
    for kind in ["/databaseAccounts", "/sqlDatabases/containers"] {
        assert_eq!(alone.one(kind)["properties"], whole.one(kind)["properties"]);
    }
    assert!(alone.resources.values().all(|it| !text(&it["type"]).starts_with("Microsoft.Web")));
    let role = |it: &&Value| {
        let (principal, role) = (&it["properties"]["principalId"], &it["properties"]["roleDefinitionId"]);
        format!("{} {}", text(principal), last_part(role).trim_start_matches(['0', '-']))
    };
    let roles: BTreeSet<_> = alone.all("/sqlRoleAssignments").iter().map(role).collect();
    assert_eq!(roles, ["ci 2", "people 2", "plans 1"].map(str::to_owned).into());
    assert_eq!(alone.outputs["endpoint"]["value"], PUBLIC.cosmos);
}
