//! The calls that go to one instance: its address, managed Run Command, its instance view and its serial log.

use std::collections::BTreeMap;
use std::net::IpAddr;

use async_trait::async_trait;
use azure_core::http::{Method, Request};
use futures::{StreamExt, TryStreamExt, stream};
use rollset_compute::{ArmError, CommandId, ErrorClass, Execution, Guests, Instance, Script, VmId};
use rollset_engine::Permit;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use url::Url;

use super::transport::Call;
use super::{API_VERSION, Arm, NETWORK_API_VERSION, Result, failure, items, promptly};
use crate::endpoint::is_loopback;
use crate::http::fetch;

/// The only version at which a Uniform set serves its NICs.
const SET_NICS_API_VERSION: &str = "2018-10-01";

const CONCURRENT_READS: usize = 8;

/// How much of a serial log's end is read. A log can reach 1 GB.
const LOG_TAIL_BYTES: u64 = 64 << 10;

/// The address of a NIC's primary IP configuration.
fn primary_address(nic: &Value) -> Option<IpAddr> {
    primary(items(&nic["properties"]["ipConfigurations"]))?["properties"]["privateIPAddress"]
        .as_str()?
        .parse()
        .ok()
}

/// Azure may leave out the flag where there is only one.
fn primary<'a>(all: impl IntoIterator<Item = &'a Value>) -> Option<&'a Value> {
    all.into_iter().min_by_key(|item| item["properties"]["primary"] != true)
}

impl Arm {
    fn command_url(&self, id: &CommandId) -> Url {
        self.resource_url(&id.instance, &["runCommands", &id.name], API_VERSION)
    }

    async fn uniform_addresses(&self, instances: &[Instance]) -> Result<BTreeMap<VmId, IpAddr>> {
        let owner = match instances {
            [only] => &only.guest.resource_id,
            _ => &instances[0].guest.resource_id.split('/').take(9).collect::<Vec<_>>().join("/"),
        };
        let nics =
            self.list(None, self.resource_url(owner, &["networkInterfaces"], SET_NICS_API_VERSION)).await?;
        // One recording has a NIC with no `virtualMachine`, and the id names the instance too.
        let mut by_instance: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for nic in &nics {
            by_instance.entry(nic["id"].as_str().and_then(|id| id.split('/').nth(10))).or_default().push(nic);
        }
        let address =
            |it: &Instance| primary_address(primary(by_instance.get(&Some(&*it.id.0))?.iter().copied())?);
        Ok(instances.iter().filter_map(|it| Some((it.vm_id.clone(), address(it)?))).collect())
    }

    async fn vm_addresses(&self, instances: &[Instance]) -> Result<BTreeMap<VmId, IpAddr>> {
        let nics = instances.iter().filter_map(|it| Some((it.vm_id.clone(), it.guest.nics.first()?.clone())));
        let read = async |(vm, nic): (VmId, String)| -> Result<_> {
            let nic = self.find(self.resource_url(&nic, &[], NETWORK_API_VERSION)).await?;
            Ok(nic.as_ref().and_then(primary_address).map(|address| (vm, address)))
        };
        let found: Vec<_> =
            stream::iter(nics.collect::<Vec<_>>()).map(read).buffered(CONCURRENT_READS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// The blob's URL is signed, so it is a secret, and no token goes with it.
    async fn read_log(&self, instance: &Instance) -> Result<String> {
        let mut url =
            self.resource_url(&instance.guest.resource_id, &["retrieveBootDiagnosticsData"], API_VERSION);
        url.query_pairs_mut().append_pair("sasUriExpirationTimeInMinutes", "5");
        let links = self.exchange(None, Call::action(url)).await?.into_object()?;
        let is_storage = |url: &Url| {
            url.scheme() == "https" || (is_loopback(url) && self.transport.endpoint.same_origin(url))
        };
        let blob =
            links["serialConsoleLogBlobUri"].as_str().and_then(|link| link.parse().ok()).filter(is_storage);
        let blob: Url =
            blob.ok_or_else(|| failure::malformed("Azure names no serial log for the instance"))?;

        let read = async |request| {
            let unreadable = |why| ArmError::new(ErrorClass::Retry, "BlobUnreadable", why);
            let reply =
                fetch(self.transport.http(), &request, 2 * LOG_TAIL_BYTES).await.map_err(unreadable)?;
            let refused = || {
                unreadable(format!(
                    "its storage account answered {}; see the account's firewall",
                    reply.status
                ))
            };
            if (200..300).contains(&reply.status) { Ok(reply) } else { Err(refused()) }
        };
        // Blob Storage takes no range from the end.
        let length = read(Request::new(blob.clone(), Method::Head)).await?.content_length;
        let length = length.ok_or_else(|| failure::malformed("the serial log has no length"))?;
        if length == 0 {
            return Ok(String::new());
        }
        let mut request = Request::new(blob, Method::Get);
        request.insert_header(
            "range",
            format!("bytes={}-{}", length.saturating_sub(LOG_TAIL_BYTES), length - 1),
        );
        // It is a page blob, which is padded.
        Ok(String::from_utf8_lossy(&read(request).await?.body).replace('\0', ""))
    }
}

#[async_trait]
impl Guests for Arm {
    async fn private_ips(&self, instances: &[Instance]) -> Result<BTreeMap<VmId, IpAddr>> {
        if instances.first().is_some_and(|instance| instance.guest.is_uniform()) {
            promptly(self.uniform_addresses(instances)).await
        } else {
            promptly(self.vm_addresses(instances)).await
        }
    }

    async fn start_command(&self, id: &CommandId, script: &Script, permit: Permit<'_>) -> Result<()> {
        let parameter = |(name, value): (_, &secrecy::SecretString)| json!({ "name": name, "value": value.expose_secret() });
        let body = json!({
            "location": id.location,
            "properties": {
                "source": { "script": script.source },
                "protectedParameters": script.secrets.iter().map(parameter).collect::<Value>(),
                // Otherwise the instance would be busy for as long as the script runs.
                "asyncExecution": true,
                "timeoutInSeconds": script.timeout.as_secs().min(i32::MAX as u64),
            },
        });
        self.exchange(None, Call::write(Method::Put, self.command_url(id), permit).body(&body))
            .await
            .map(drop)
    }

    async fn command(&self, id: &CommandId) -> Result<Option<Execution>> {
        let mut url = self.command_url(id);
        url.query_pairs_mut().append_pair("$expand", "instanceView");
        Ok(promptly(self.find(url)).await?.map(|command| execution(&command["properties"])))
    }

    async fn delete_command(&self, id: &CommandId, permit: Permit<'_>) -> Result<()> {
        match self.exchange(None, Call::write(Method::Delete, self.command_url(id), permit)).await {
            Err(error) if error.status != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    async fn statuses(&self, instance: &Instance) -> Result<Vec<String>> {
        let mut url = self.resource_url(&instance.guest.resource_id, &[], API_VERSION);
        url.query_pairs_mut().append_pair("$expand", "instanceView");
        let entry = promptly(self.exchange(None, Call::get(url))).await?.into_object()?;
        Ok(status_lines(&entry["properties"]["instanceView"]))
    }

    async fn serial_log(&self, instance: &Instance) -> Result<String> {
        promptly(self.read_log(instance)).await
    }
}

/// A script that fails leaves its command `Succeeded`, and one that is running shows exit code 0. So only the
/// execution's own state says how it went.
fn execution(properties: &Value) -> Execution {
    let view = &properties["instanceView"];
    let text = |key: &str| view[key].as_str().map(str::trim).filter(|text| !text.is_empty());
    let said = || text("error").or(text("output")).unwrap_or_default().to_owned();
    let why = |state: &str| {
        format!(
            "its script did not run to its end ({state}): {}",
            text("executionMessage").unwrap_or_default()
        )
    };
    match (text("executionState").unwrap_or_default(), view["exitCode"].as_i64()) {
        ("Succeeded", code) => Execution::Exited { code: code.unwrap_or(0), said: said() },
        // The handler gives -1 for a script that it has killed.
        ("Failed", Some(code)) if code != 0 && code != -1 => Execution::Exited { code, said: said() },
        (state @ ("Failed" | "TimedOut" | "Canceled"), _) => Execution::Aborted(why(state)),
        _ if properties["provisioningState"] == "Failed" => {
            Execution::Aborted(why("Azure could not start it"))
        }
        _ => Execution::Running,
    }
}

fn status_lines(view: &Value) -> Vec<String> {
    let own = items(&view["statuses"])
        .iter()
        .chain([&view["vmHealth"]["status"]])
        .map(|status| ("instance", status));
    let agent = items(&view["vmAgent"]["statuses"]).iter().map(|status| ("VM agent", status));
    let extensions = items(&view["extensions"]).iter().flat_map(|extension| {
        let name = extension["name"].as_str().unwrap_or("extension");
        ["statuses", "substatuses"]
            .into_iter()
            .flat_map(|key| items(&extension[key]))
            .map(move |status| (name, status))
    });
    let line = |(source, status): (&str, &Value)| {
        let line = format!("{source}: {}", status["code"].as_str()?);
        Some(
            status["message"]
                .as_str()
                .filter(|it| !it.is_empty())
                .map_or_else(|| line.clone(), |it| format!("{line}: {it}")),
        )
    };
    own.chain(agent).chain(extensions).filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_that_ended_by_itself_has_an_exit_code() {
        let of = |state, code| {
            let view = json!({ "executionState": state, "exitCode": code, "output": "out", "error": "" });
            execution(&json!({ "provisioningState": "Succeeded", "instanceView": view }))
        };
        assert_eq!(of("Failed", 127), Execution::Exited { code: 127, said: "out".to_owned() });
        assert_eq!([of("Pending", 0), of("Running", 0), of("Unknown", 0)], [const { Execution::Running }; 3]);
        for (state, code) in [("Failed", 0), ("Failed", -1), ("TimedOut", 1), ("Canceled", 0)] {
            assert!(matches!(of(state, code), Execution::Aborted(_)), "{state} {code}");
        }
    }
}
